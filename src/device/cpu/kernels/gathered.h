#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/kernels.h"

// Scoring and attention for one row, over keys that have been gathered for it. Its heads take the lanes, so keys are
// multiplied as they lie, and each sum takes its terms in ascending order.
namespace outrider::cpu::OUTRIDER_ISA {

// sums = left x right, where the left matrix may be transposed.
struct SmallProduct {
  const float* left;
  std::ptrdiff_t row_step;
  std::ptrdiff_t depth_step;
  const float* right;
  std::ptrdiff_t right_stride;
  int depth;
  float* sums;
  std::ptrdiff_t sum_stride;
};

template <int Vectors>
OUTRIDER_INLINE void multiply_small_tile(const SmallProduct& product, int first_row, int first_column) {
  Floats sums[kGatheredRows][Vectors] = {};
  const float* left = product.left + first_row * product.row_step;
  const float* right = product.right + first_column;
  for (int step = 0; step < product.depth; ++step, left += product.depth_step, right += product.right_stride) {
    OUTRIDER_UNROLL
    for (int row = 0; row < kGatheredRows; ++row) {
      OUTRIDER_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] =
            multiply_add(splat(left[row * product.row_step]), load(right + vector * kLanes), sums[row][vector]);
      }
    }
  }
  OUTRIDER_UNROLL
  for (int row = 0; row < kGatheredRows; ++row) {
    OUTRIDER_UNROLL
    for (int vector = 0; vector < Vectors; ++vector)
      store(product.sums + (first_row + row) * product.sum_stride + first_column + vector * kLanes, sums[row][vector]);
  }
}

// It goes on to whole tiles and vectors.
inline void multiply_small(const SmallProduct& product, int rows, int columns) {
  int column = 0;
  for (; column + kLanes < columns; column += 2 * kLanes) {
    for (int row = 0; row < rows; row += kGatheredRows) multiply_small_tile<2>(product, row, column);
  }
  for (int row = 0; column < columns && row < rows; row += kGatheredRows) multiply_small_tile<1>(product, row, column);
}

inline void multiply_keys(const GatheredKeys& keys) {
  multiply_small({keys.keys, keys.stride, 1, keys.queries, keys.head_stride, keys.dim, keys.products, keys.head_stride},
                 keys.count, keys.heads);
}

inline void score_gathered(const GatheredKeys& keys, const float* weights, float* scores) {
  multiply_keys(keys);
  for (std::ptrdiff_t key = 0; key < keys.count; ++key) {
    Floats sum{};
    for (int head = 0; head < keys.heads; head += kLanes) {
      const Floats product = load(keys.products + key * keys.head_stride + head);
      sum = multiply_add(product < 0.0F ? Floats{} : product, load(weights + head), sum);
    }
    scores[key] = sum_of_lanes(sum);
  }
}

inline void attend_gathered(const GatheredKeys& keys, float scale, const float* values, int depth,
                            const PartialAttention& result) {
  multiply_keys(keys);
  for (int head = 0; head < keys.heads; head += kLanes) {
    float* const end = keys.products + std::ptrdiff_t{keys.count} * keys.head_stride;
    Floats best = splat(-__FLT_MAX__);
    for (float* score = keys.products + head; score < end; score += keys.head_stride)
      best = larger(load(score) * scale, best);
    Floats total{};
    for (float* score = keys.products + head; score < end; score += keys.head_stride) {
      const Floats weight = exponential(load(score) * scale - best);
      store(score, weight);
      total += weight;
    }
    store(result.maxima + head, best);
    store(result.totals + head, total);
  }
  multiply_small({keys.products, 1, keys.head_stride, values, keys.stride, keys.count, result.outputs, depth},
                 keys.heads, depth);
}

}  // namespace outrider::cpu::OUTRIDER_ISA
