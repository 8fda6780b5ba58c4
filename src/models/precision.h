#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/dtype.h"
#include "device/block_format.h"

namespace outrider {

enum class Quantization : std::uint8_t { kNone, kInt8, kInt4 };

// How a model's numbers are stored.
struct Precision {
  DType dtype = DType::kFloat32;
  DType cache_dtype = DType::kFloat32;
  Quantization quantization = Quantization::kNone;
};

// These read the values of --quantization and --kv-cache-dtype.
Quantization read_quantization(std::string_view name);
DType read_cache_dtype(std::string_view name, DType model_dtype);

// The format of the matrix that begins with the tensor `name`.
std::optional<BlockFormat> choose_blocks(Quantization quantization, std::string_view name, int inputs);

}  // namespace outrider
