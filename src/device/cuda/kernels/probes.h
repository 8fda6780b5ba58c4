#pragma once

#include "device/cuda/kernels/launch.h"

// For checking one kernel against another without the host.
namespace outrider::cuda {

// 16-bit values of both signs and eight powers of two, so that another order of summing shows. As float16, they also
// serve as codes and grids. E4M3 values serve as those of that type.
struct NoiseArgs {
  void* values;
  std::int64_t words;
  Element type;
  int seed;
};

struct CompareArgs {
  const void* first;
  const void* second;
  std::int64_t words;
  int* differs;  // Set to 1 if they do.
};

Launch fill_with_noise(const NoiseArgs& args);
Launch compare_words(const CompareArgs& args);

}  // namespace outrider::cuda
