#pragma once

#include <cstddef>

// A thread's tile registers and the instructions on them, as Intel's manual defines them. Where the CPU would raise
// #UD or #GP, these throw std::runtime_error.
namespace outrider::amx_model {

void ldtilecfg(const void* config);
void sttilecfg(void* config);
void tilezero(int tile);
void tileloadd(int tile, const void* first, std::ptrdiff_t stride);
void tilestored(int tile, void* first, std::ptrdiff_t stride);
void tdpbssd(int target, int left, int right);
void tdpbsud(int target, int left, int right);
void tdpbf16ps(int target, int left, int right);

// Of what this thread has executed.
struct Counts {
  int configurations = 0;
  int products = 0;
};
Counts& counts();

}  // namespace outrider::amx_model
