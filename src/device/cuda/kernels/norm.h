#pragma once

#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/rows.h"

namespace outrider::cuda {

// Normalizes the values of one row or head.
class Normalizer {
 public:
  // sum(term) adds up term(value) over all `count` values, and gives every calling thread the result.
  template <typename Sum>
  __device__ __forceinline__ Normalizer(const NormView& norm, int count, const Sum& sum)
      : weight_(norm.weight), bias_(norm.bias) {
    if (norm.kind == NormView::Kind::kNone) return;
    const auto size = static_cast<float>(count);
    if (norm.kind == NormView::Kind::kCentered) mean_ = sum([](float value) { return value; }) / size;
    const float squares = sum([mean = mean_](float value) { return (value - mean) * (value - mean); });
    scale_ = 1 / sqrtf(squares / size + norm.epsilon);
  }

  __device__ __forceinline__ float operator()(float value, int index) const {
    value = (value - mean_) * scale_;
    if (weight_ != nullptr) value *= weight_[index];
    return bias_ != nullptr ? value + bias_[index] : value;
  }

 private:
  const float* weight_;
  const float* bias_;
  float mean_ = 0;
  float scale_ = 1;
};

}  // namespace outrider::cuda
