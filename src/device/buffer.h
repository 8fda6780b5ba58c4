#pragma once

#include <cstddef>
#include <memory>

namespace outrider {

// A view of a float32 matrix in a device's memory. Only that device may dereference `data`.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  std::ptrdiff_t stride = 0;

  float* row(int index) const { return data + index * stride; }
  Rows slice(int first, int rows) const { return {row(first), rows, width, stride}; }
  Rows columns(int first, int columns) const { return {data + first, count, columns, stride}; }
};

// Owns floats in a device's memory.
using Buffer = std::shared_ptr<float>;

}  // namespace outrider
