#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "bench/figure.h"
#include "bench/model_shape.h"
#include "device/scratch.h"

namespace outrider::bench {

struct NamedFormat {
  const char* name;
  DType dtype;
  std::optional<BlockFormat> blocks;
  bool is_given = false;  // As codes, like a quantized checkpoint's.
};

inline constexpr NamedFormat kBfloat16{"bfloat16", DType::kBFloat16};
inline constexpr NamedFormat kFloat8Weights{"fp8", DType::kBFloat16,
                                            BlockFormat{8, 128, false, BlockFormat::Grid::kFloat8}};
inline constexpr NamedFormat kInt8Weights{"int8", DType::kBFloat16, BlockFormat{8, 128, false}};
inline constexpr NamedFormat kInt5Weights{"int5", DType::kBFloat16, BlockFormat{5, 64, true}};
inline constexpr NamedFormat kInt4Weights{"int4", DType::kBFloat16, BlockFormat{4, 64, true}};
inline constexpr NamedFormat kInt8Cache{"int8", DType::kInt8};
inline constexpr NamedFormat kFloat8Cache{"fp8", DType::kFloat8E4M3};

// Times the hot kernels beside the device's limits, with a figure for each count of rows. A pass over a few rows goes
// through as many layers as hold `pass_bytes`.
class KernelBenchmark {
 public:
  KernelBenchmark(Device& device, const LayerShape& shape, std::int64_t pass_bytes, FigureSink sink);

  // Gated MLPs, which hold most of a model's weights.
  void matmul(const NamedFormat& format, const std::vector<int>& row_counts);
  // The last rows of a sequence of this length.
  void attention(const NamedFormat& format, int length, const std::vector<int>& row_counts);

 private:
  Rows filled(Scratch& scratch, int rows, int width);
  Figure with_limits(const char* kernel, const NamedFormat& format, const NamedFormat& multiplied) const;
  void time(Figure figure, const NamedFormat& multiplied, Rows result, const std::function<void()>& pass) const;

  Device& device_;
  LayerShape shape_;
  std::int64_t pass_bytes_;
  FigureSink sink_;
  Scratch inputs_;
  Scratch outputs_;
};

}  // namespace outrider::bench
