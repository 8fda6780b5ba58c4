#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/block_format.h"
#include "base/dtype.h"
#include "checkpoint/quantized/scheme.h"

namespace outrider {

enum class Quantization : std::uint8_t { kNone, kInt8, kInt4, kFloat8 };

// How a model's numbers are stored.
struct Precision {
  DType dtype = DType::kFloat32;
  DType cache_dtype = DType::kFloat32;
  Quantization quantization = Quantization::kNone;  // Of the matrices that the checkpoint has not quantized.
  std::optional<BlockFormat> dummy_blocks;  // Stands for the checkpoint's own format where the weights are made up.
};

// These read the values of --quantization and --kv-cache-dtype. The first may name the checkpoint's own `scheme`.
Quantization read_quantization(std::string_view name, const std::optional<QuantizationScheme>& scheme);
DType read_cache_dtype(std::string_view name, DType model_dtype);

// The format of the matrix that begins with the tensor `name`.
std::optional<BlockFormat> choose_blocks(const Precision& precision, std::string_view name, int inputs);

}  // namespace outrider
