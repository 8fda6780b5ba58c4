#pragma once

#include "device/cpu/kernels/simd.h"

// AMX has eight tile registers, each of up to 16 rows of 64 bytes. A product takes a tile of inputs as [row][depth] and
// one of weights as [depth / group][output][group], where a group is four bytes. That is how panels are packed.
namespace outrider::cpu::OUTRIDER_ISA {

// The operand of LDTILECFG.
struct alignas(kCacheLine) TileConfig {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::uint8_t reserved[14] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

// GCC's intrinsics take only literal numbers for tiles, and hide from the compiler what memory they read.
#if defined(__AVX512F__)
OUTRIDER_INLINE void ldtilecfg(const TileConfig* config) { asm volatile("ldtilecfg %0" : : "m"(*config)); }
OUTRIDER_INLINE void sttilecfg(TileConfig* config) { asm volatile("sttilecfg %0" : "=m"(*config)); }

template <int Tile>
OUTRIDER_INLINE void tilezero() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
OUTRIDER_INLINE void tileloadd(const void* first, std::ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <int Tile>
OUTRIDER_INLINE void tilestored(void* first, std::ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(first), "r"(stride), "i"(Tile) : "memory");
}

template <int Sums, int Inputs, int Weights>
OUTRIDER_INLINE void tdpbssd() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

template <int Sums, int Inputs, int Weights>
OUTRIDER_INLINE void tdpbsud() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

template <int Sums, int Inputs, int Weights>
OUTRIDER_INLINE void tdpbf16ps() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}
#endif

}  // namespace outrider::cpu::OUTRIDER_ISA
