#pragma once

#include "base/error.h"
#include "checkpoint/weight_files.h"
#include "fuzz/harness.h"

namespace outrider::fuzz {

// Opening a file checks all that it claims, so none of this may fail.
inline void read_all(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    try {
      std::vector<std::byte> bytes(tensor.bytes());
      const std::size_t half = bytes.size() / 2;
      tensor.read(half, std::span(bytes).subspan(half));
      tensor.read(0, std::span(bytes).first(half));
      if (is_plain_float(tensor.dtype)) tensor.to_floats();
    } catch (const Error& error) {
      require(false, fmt::format("a tensor that was opened can be read, but: {}", error.what()));
    }
  }
}

}  // namespace outrider::fuzz
