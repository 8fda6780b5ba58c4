#pragma once

#include <cstddef>

#include "device/device.h"

namespace outrider {

// A matrix on a device that keeps its memory from step to step.
class Scratch {
 public:
  explicit Scratch(Device& device) : device_(&device) {}

  // The contents survive only until a larger size is asked for.
  Rows rows(int count, int width) {
    // An odd number of cache lines, so that a column of rows does not crowd into a few cache sets.
    const std::ptrdiff_t stride = ((width + kLine - 1) / kLine | 1) * kLine;
    const auto floats = static_cast<std::size_t>(count * stride);
    if (floats > capacity_) {
      capacity_ = 0;
      buffer_.reset();
      buffer_ = device_->allocate(floats);
      capacity_ = floats;
    }
    return {buffer_.get(), count, width, stride};
  }

 private:
  static constexpr std::ptrdiff_t kLine = 16;

  Device* device_;
  Buffer buffer_;
  std::size_t capacity_ = 0;
};

}  // namespace outrider
