#pragma once

#include <cstddef>

#include "device/activation.h"

// The single-threaded inner loops. kernels.cpp is compiled once for each instruction set, and these tables are all
// that it shares with the rest of the program: an inline function shared with it might be linked in the form that
// needs AVX-512.
namespace outrider::cpu {

// The cache is laid out in tiles of this many slots: keys as [feature][slot], then values as [slot][feature].
inline constexpr int kTileSlots = 16;
// Attention is summed in segments of this many positions, counted from position 0 and merged in order.
inline constexpr int kSegmentTiles = 16;
inline constexpr int kSegmentPositions = kSegmentTiles * kTileSlots;
// Summed dimensions are padded with zeros to a multiple of this, which is whole vectors on every instruction set.
inline constexpr int kDepthAlignment = 16;

// Rows of input times one panel of weights, which is laid out as [depth / group][panel_width][group].
struct PanelProduct {
  const std::byte* input;
  std::ptrdiff_t input_stride;  // In bytes.
  int rows;
  const std::byte* panel;
  int depth;
  float* sums;  // Scratch for rows * panel_width values.

  const float* bias;  // For the whole panel, or null.
  Activation activation;
  bool gated;  // The panel's first half gates its second.
  bool accumulate;
  float* output;
  std::ptrdiff_t output_stride;
  int output_width;
};

// Adds one segment of keys and values to the running softmax of some query rows.
struct AttentionSegment {
  const std::byte* queries;  // Rows of `depth` inputs.
  int rows;
  int depth;
  float scale;
  const int* begins;  // The positions that each row sees. They may lie outside this segment.
  const int* ends;
  int first_position;
  const std::byte* const* tiles;     // kSegmentTiles of them; only the visible ones are read.
  const std::byte* const* upcoming;  // What to prefetch while reading each tile.
  float* maxima;
  float* totals;
  float* outputs;  // Rows of `depth` values, not yet divided by the totals.
};

// For one type of stored weights and cache.
struct FormatKernels {
  int group;  // How many consecutive values of the summed dimension share a SIMD lane.
  int stored_size;
  int input_size;
  // Counts are multiples of kDepthAlignment.
  void (*to_input)(const float* values, int count, std::byte* input);
  void (*to_stored)(const float* values, int count, std::byte* stored);
  void (*multiply)(const PanelProduct& product);
  void (*attend)(const AttentionSegment& segment);
};

struct Kernels {
  int panel_width;
  int tile_rows;
  FormatKernels formats[3];  // By DType: float32, bfloat16, float16.

  void (*normalize)(const float* input, int count, const float* weight, const float* bias, float epsilon, bool centered,
                    float* output);
  void (*activate)(float* values, int count, Activation activation);
  void (*rotate)(float* head, const float* cosines, const float* sines, int pairs);
  // Whether no value is NaN or larger in magnitude than `limit`.
  bool (*all_within)(const float* values, int count, float limit);
  float (*maximum)(const float* values, int count);
  // The first index that holds `value`, or `count`.
  int (*find)(const float* values, int count, float value);
  // Writes exp((value - shift) * scale) and returns the sum.
  double (*exponentiate)(const float* values, int count, float shift, float scale, float* output);
};

namespace portable {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx512_bf16 {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}

}  // namespace outrider::cpu
