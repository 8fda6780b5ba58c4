#pragma once

namespace emulator {

// sums += a x b, rounded as tensor cores do. All three are rows without padding, and the last two are aligned to 32
// bytes. `columns` and `depth` are multiples of 8.
void add_products(int rows, int columns, int depth, const float* a, const float* b, float* sums);
// The same for a depth of 32, as an H100's FP8 tensor cores round, which keep 14 bits of a sum.
void add_float8_products(int rows, int columns, const float* a, const float* b, float* sums);

}  // namespace emulator
