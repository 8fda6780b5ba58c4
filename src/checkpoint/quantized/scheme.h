#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/block_format.h"
#include "base/settings.h"
#include "checkpoint/weight_files.h"

namespace outrider {

// How a checkpoint's config says that it is quantized. Which modules are, the tensors themselves show.
struct QuantizationScheme {
  enum class Method : std::uint8_t { kGptq, kAwq, kCompressedTensors, kFloat8, kGguf, kMxfp4 };

  Method method = Method::kGptq;
  std::string name;  // As --quantization spells it.
  int bits = 0;
  int group = 0;  // Zero where the tensors' shapes decide it, and so are the block's sides.
  int block_outputs = 0;
  bool is_float8 = false;
  bool ignores_zeros = false;  // The stored zero points are all the middle code, or should be.
  int zero_bias = 0;           // What is added to a stored zero point.

  // For made-up weights of about the real ones' size.
  BlockFormat typical_format() const;
};

// From the config, or else the files that older tools left in `folder`. Throws Error naming what is not supported.
std::optional<QuantizationScheme> read_quantization_scheme(const Settings& config, const std::filesystem::path& folder);

}  // namespace outrider
