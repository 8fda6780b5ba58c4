#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/block_format.h"
#include "base/dtype.h"

namespace outrider::gguf {

// A row of a tensor is a run of blocks. Those of the floating-point types are single values.
struct TensorType {
  std::uint32_t id = 0;
  std::string_view name;
  int block_depth = 0;
  int block_bytes = 0;
  DType dtype = DType::kFloat32;
  BlockFormat format;
  // Writes one block's codes and grids. Null for the floating-point types.
  void (*decode)(const std::uint8_t* block, std::uint8_t* codes, GroupGrid* grids) = nullptr;
};

// Null if there is none.
const TensorType* type_named(std::string_view name);
// Throws Error naming the type, the tensor and the file if the type is not supported.
const TensorType& find_type(std::uint32_t id, std::string_view tensor, std::string_view file);

}  // namespace outrider::gguf
