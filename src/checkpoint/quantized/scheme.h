#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/block_format.h"
#include "base/settings.h"
#include "checkpoint/weight_files.h"

namespace outrider {

// How a checkpoint's config says that it is quantized. Which modules are, the tensors themselves show.
// The formats are as written by GPTQModel 7.7.0, AutoGPTQ 0.7.1, AutoAWQ 0.2.9, ModelOpt 0.49.0, FBGEMM 1.9.0 and
// compressed-tensors 0.13.0. Files from the last three were compared once, outside the test suite.
struct QuantizationScheme {
  enum class Method : std::uint8_t { kGptq, kAwq, kCompressedTensors, kFloat8, kGguf, kMxfp4, kBitsAndBytes };
  // GPTQ's first format stores each zero point less one. GPTQModel subtracts the ones from whole words, so that a zero
  // point of 0 borrows from its neighbour.
  enum class ZeroBias : std::uint8_t { kNone, kByCode, kByWord };

  Method method = Method::kGptq;
  std::string name;  // As --quantization spells it.
  // These list what any module may have, and its tensors' shapes decide among them. The last is taken as typical.
  std::vector<int> bits;
  std::vector<int> groups;         // The inputs that share a scale. Needed only where they do not divide the matrix.
  std::vector<int> block_outputs;  // The outputs, likewise.
  bool is_float8 = false;
  std::optional<BlockFormat> float4;  // If any module has it. That is then typical, as the largest ones do.
  bool ignores_zeros = false;         // The stored zero points are all the middle code, or should be.
  ZeroBias zero_bias = ZeroBias::kNone;

  // For made-up weights of about the real ones' size.
  BlockFormat typical_format() const;
};

// From the config, or else the files that older tools left in `folder`. Throws Error naming what is not supported.
std::optional<QuantizationScheme> read_quantization_scheme(const Settings& config, const std::filesystem::path& folder);

}  // namespace outrider
