#pragma once

#include "amx_model.h"

// In place of the instructions in src/device/cpu/kernels/amx/instructions.h.
namespace outrider::cpu::OUTRIDER_ISA {

using amx_model::ldtilecfg;
using amx_model::sttilecfg;

template <int Tile>
void tilezero() {
  amx_model::tilezero(Tile);
}

template <int Tile>
void tileloadd(const void* first, std::ptrdiff_t stride) {
  amx_model::tileloadd(Tile, first, stride);
}

template <int Tile>
void tilestored(void* first, std::ptrdiff_t stride) {
  amx_model::tilestored(Tile, first, stride);
}

template <int Sums, int Inputs, int Weights>
void tdpbssd() {
  amx_model::tdpbssd(Sums, Inputs, Weights);
}

template <int Sums, int Inputs, int Weights>
void tdpbsud() {
  amx_model::tdpbsud(Sums, Inputs, Weights);
}

template <int Sums, int Inputs, int Weights>
void tdpbf16ps() {
  amx_model::tdpbf16ps(Sums, Inputs, Weights);
}

}  // namespace outrider::cpu::OUTRIDER_ISA
