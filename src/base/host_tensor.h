#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace outrider {

// A row-major tensor whose bytes are fetched on demand, so that loading never holds a second copy of the weights.
struct HostTensor {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<std::int64_t> shape;
  // Fills `target` from byte `offset` of the tensor. Safe to call from several threads at once; throws Error.
  std::function<void(std::size_t offset, std::span<std::byte> target)> read;

  // It comes from a checkpoint, so what is made of it is worth keeping for a later start.
  bool is_stored = false;

  std::int64_t elements() const;
  std::size_t bytes() const { return static_cast<std::size_t>(elements()) * size_of(dtype); }

  // The whole tensor. These throw Error if it holds the other kind of number.
  std::vector<float> to_floats() const;
  std::vector<std::int64_t> to_integers() const;

  // Of a matrix. The result holds its values in memory.
  HostTensor transposed() const;
  // `count` entries of the first dimension, from `first`.
  HostTensor rows(std::int64_t first, std::int64_t count) const;

  static HostTensor from_bytes(std::string name, DType dtype, std::vector<std::int64_t> shape,
                               std::vector<std::byte> bytes);
  static HostTensor from_floats(std::string name, std::vector<std::int64_t> shape, std::span<const float> values);
};

// Such as "[4096, 128]".
std::string describe_shape(std::span<const std::int64_t> shape);

// One entry of the first dimension, without that dimension.
HostTensor entry_of(const HostTensor& tensor, int index);

}  // namespace outrider
