#pragma once

#include <cstddef>
#include <cstdint>

#include "base/block_format.h"
#include "device/activation.h"

// The single-threaded inner loops. They are compiled once for each instruction set, and these tables are all that they
// share with the rest of the program: an inline function shared with them might be linked in the form that needs
// AVX-512.
namespace outrider::cpu {

// The cache is laid out in tiles of this many slots: keys as [feature][slot], then values as [slot][feature], and for
// 8-bit types each slot's key scale and then each slot's value scale.
inline constexpr int kTileSlots = 16;
// Attention is summed in segments of this many positions, counted from position 0 and merged in order.
inline constexpr int kSegmentTiles = 16;
inline constexpr int kSegmentPositions = kSegmentTiles * kTileSlots;
// Summed dimensions are padded with zeros to a multiple of this, which is whole vectors on every instruction set.
inline constexpr int kDepthAlignment = 16;

// Narrow panels are taken several at a time, up to so many outputs.
inline constexpr int kOutputsPerTask = 64;
// So few rows are bound by memory. Their panels lie far apart, each a stream.
inline constexpr int kStreamedRows = 2;

// Rows of input times some panels of weights. A panel holds `panel_width` outputs side by side, and runs along the
// summed dimension.
struct PanelProduct {
  const std::byte* input;
  std::ptrdiff_t input_stride;  // In bytes.
  int rows;
  const std::byte* weights;
  int panels;
  int depth;
  BlockFormat blocks;  // For integer kernels.
  float* sums;         // As [panel][row][panel_width].
  bool add_to_sums;
  int panel_stride = 1;  // In panels. More than 1 only with at most kStreamedRows.
};

// output (+)= activation(sums * scale + bias), for one panel.
struct Epilogue {
  const float* sums;
  int rows;
  const float* scale;  // For the whole panel, or null. So is the bias.
  const float* bias;
  Activation activation;
  bool gated;  // The panel's first half gates its second.
  bool accumulate;
  float* output;
  std::ptrdiff_t output_stride;
  int output_width;
  float cap;  // Zero is none.
};

// A softmax-weighted sum over some positions, for each of several query rows.
struct PartialAttention {
  float* maxima;
  float* totals;   // Of the weights, relative to the maxima. Zero for a row that sees none of the positions.
  float* outputs;  // Rows of `depth` values, not yet divided by the totals.
};

struct AttentionSegment {
  const std::byte* queries;  // Rows of `depth` inputs.
  int rows;
  int depth;
  const float* scales;  // Of each row's scores.
  const int* begins;    // The positions that each row sees. They may lie outside this segment.
  const int* ends;
  int first_position;
  const std::byte* const* tiles;     // kSegmentTiles of them; only the visible ones are read.
  const std::byte* const* upcoming;  // For each of those, one to prefetch.
  std::size_t tile_bytes;
  PartialAttention result;
  float cap;                // Of the scores. Zero is none.
  std::size_t second_half;  // If not zero, a tile has half of the features, and the rest lie so many bytes on.
};

// Some channels of one row.
struct RowConvolution {
  const float* const* inputs;  // For each tap.
  const float* weights;
  std::ptrdiff_t tap_stride;
  const float* bias;  // May be null.
  int taps;
  int channels;
  Activation activation;
  float* output;
};

// One row's step of one head's matrix S:
//
//   write = strength * (value - recall * key . S)
//   output = carry * query . S + overlap * write + skip * value
//   target = decay * S + key x write
struct ScanStep {
  const float* query;  // If null, there is no output, and the value is the write.
  const float* key;
  const float* value;
  float* output;
  const float* source;
  float* target;  // Any of these three may be null.
  float* copy;    // Of the target.
  float* record;  // For the write.
  float decay;
  float strength;
  float recall;
  float carry;
  float overlap;
};

struct HeadScan {
  const ScanStep* steps;
  int count;
  int key_dim;
  int value_dim;
  float skip;
  bool recalls;
};

// The dot products of a query and a key, with themselves and with each other.
struct PairProducts {
  float queries;
  float keys;
  float both;
};

// Keys that were gathered for one row of queries. They are multiplied so many at a time, and need room for that.
inline constexpr int kGatheredRows = 4;

struct GatheredKeys {
  const float* queries;  // As [feature][head], with zeros after the heads.
  int heads;
  std::ptrdiff_t head_stride;  // A multiple of kDepthAlignment, like the other.
  const float* keys;
  int count;
  int dim;
  std::ptrdiff_t stride;
  float* products;  // Room for [key][head].
};

// For one floating-point type of weights, or one type of cache.
struct FormatKernels {
  int group;  // How many consecutive values of the summed dimension share a SIMD lane.
  int stored_size;
  int input_size;
  float scaled_to;  // If not zero, each key and each value is scaled to this largest magnitude before it is stored.
  // Counts are whole vectors.
  void (*to_stored)(const float* values, int count, std::byte* stored);
  float (*to_query)(const float* values, int count, std::byte* query);  // Returns what the query's unit is worth.
  void (*attend)(const AttentionSegment& segment);
  void (*from_stored)(const std::byte* stored, int count, float scale, float* values);  // Of any count.
  // Null for the types that only a cache has.
  void (*to_input)(const float* values, int count, std::byte* input);
  void (*multiply)(const PanelProduct& product);
  // For low-rank terms: one panel of half the width, into half of the sums.
  void (*multiply_half)(const PanelProduct& product);
  // Multiplies in registers alone, and returns the number of operations.
  double (*run_at_peak)(int rounds);
};

// For quantized weights with one kind of code. A panel is a run of blocks: scales, any offsets, and then the codes.
struct CodeKernels {
  std::ptrdiff_t (*input_bytes)(int depth, const BlockFormat& format);  // Of a row.
  void (*to_input)(const float* values, int count, const BlockFormat& format, std::byte* input);
  void (*multiply)(const PanelProduct& product);
  // Rows of values to rows of codes and of grids, as a CodedMatrix gives them. Only for kHalf with four bits or more.
  void (*quantize)(const float* values, int rows, int depth, const BlockFormat& format, std::uint8_t* codes,
                   GroupGrid* grids);
  // From [depth / 4][panel_width][4] codes and [panel_width][group] grids.
  void (*pack)(const std::byte* codes, const GroupGrid* grids, int depth, const BlockFormat& format, std::byte* panel);
  void (*dequantize)(const std::byte* panel, int output, int depth, const BlockFormat& format, float* values);
  double (*run_at_peak)(int rounds);
};

struct FloatKernels {
  int panel_width;
  int tile_rows;
  FormatKernels float32, bfloat16, float16, float8_e4m3, float8_e5m2;
  CodeKernels scaled_float8;

  void (*finish)(const Epilogue& epilogue);
  void (*merge)(const PartialAttention& later, int rows, int depth, const PartialAttention& sum);
  void (*normalize)(const float* input, int count, const float* weight, const float* bias, float epsilon, bool centered,
                    float* output);
  void (*activate)(float* values, int count, Activation activation);
  // As MultiplyOp, with each factor for a `run` of features.
  void (*multiply_row)(const float* input, int count, const float* factors, int run, Activation activation,
                       bool accumulate, float* output);
  void (*rotate)(float* head, const float* cosines, const float* sines, int pairs);
  void (*convolve)(const RowConvolution& row);
  void (*scan_head)(const HeadScan& scan);
  PairProducts (*pair_products)(const float* query, const float* key, int count);
  // For each key, the sum over heads of weight * relu(query . key). The weights are padded as the queries are.
  void (*score_gathered)(const GatheredKeys& keys, const float* weights, float* scores);
  // The values have the keys' stride, and the result has room for the padded heads.
  void (*attend_gathered)(const GatheredKeys& keys, float scale, const float* values, int depth,
                          const PartialAttention& result);
  // NaN if any value is.
  float (*largest_magnitude)(const float* values, int count);
  float (*maximum)(const float* values, int count);
  // The first index that holds `value`, or `count`.
  int (*find)(const float* values, int count, float value);
  // Writes exp((value - shift) * scale) and returns the sum.
  double (*exponentiate)(const float* values, int count, float shift, float scale, float* output);
  // Reads memory as fast as this core can.
  int (*read_at_peak)(const std::byte* memory, std::size_t bytes);
};

// A group of quantized inputs is this, and then its codes.
struct InputGroup {
  float scale;
  float code_sum;
  int start;  // Where the integer sums begin, which takes away the bias of the weights' codes.
  int unused;
};

struct IntegerKernels {
  struct Entry {
    int bits;
    int level_bits;
    bool is_superblock;
    CodeKernels kernels;
  };

  int tile_rows;
  FormatKernels int8_cache;
  Entry entries[12];
};

}  // namespace outrider::cpu
