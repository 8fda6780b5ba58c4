#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <vector>

#include "device/cpu/cpu_device.h"

namespace outrider {

// A matrix on the host, which the CPU device can work on as it is.
struct Matrix {
  Matrix(int row_count, int row_width)
      : count(row_count), width(row_width), values(static_cast<std::size_t>(count) * width) {}

  float& at(int row, int column) { return values[row * width + column]; }
  float at(int row, int column) const { return values[row * width + column]; }
  Rows rows() { return {values.data(), count, width, width}; }
  HostTensor tensor() const { return HostTensor::from_floats("matrix", {count, width}, values); }

  int count;
  int width;
  std::vector<float> values;
};

// Runs on every set of kernels that this machine can run or emulate.
class DeviceTest : public testing::TestWithParam<cpu::KernelSet> {
 protected:
  // Values that bfloat16 holds exactly.
  Matrix random(int count, int width, float deviation = 1);

  std::mt19937 generator_{1};
  std::unique_ptr<Device> device_ = make_cpu_device(GetParam(), {.threads = 1});
  std::unique_ptr<Device> threaded_ = make_cpu_device(GetParam(), {.threads = 3});
};

// The root of the mean squared difference, over that of `expected`.
double relative_error(const Matrix& actual, const Matrix& expected);

}  // namespace outrider
