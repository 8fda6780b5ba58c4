#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu::OUTRIDER_ISA {

// `given` is copied, or every store would have its members read again.
template <typename Activate>
OUTRIDER_INLINE void finish_rows(const Epilogue& given, const Activate& activate) {
  const Epilogue epilogue = given;
  // A panel's outputs are a few lines in each of many rows, which no hardware prefetcher follows.
  constexpr int kRowsAhead = 12;
  for (int row = 0; row < epilogue.rows; ++row) {
    const float* sums = epilogue.sums + std::ptrdiff_t{row} * kPanelWidth;
    float* output = epilogue.output + row * epilogue.output_stride;
    const auto affine = [&](int column) OUTRIDER_INLINE_LAMBDA {
      Floats value = load(sums + column);
      if (epilogue.scale != nullptr) value *= load(epilogue.scale + column);
      if (epilogue.bias != nullptr) value += load(epilogue.bias + column);
      return value;
    };
    for (int column = 0; column < epilogue.output_width; column += kLanes) {
      if (row + kRowsAhead < epilogue.rows)
        __builtin_prefetch(output + kRowsAhead * epilogue.output_stride + column, 1, 3);
      const int left = epilogue.output_width - column;
      Floats value = activate(affine(column));
      if (epilogue.cap != 0) value = capped(value, epilogue.cap);
      if (epilogue.gated) value *= gated_value(affine(column + kPanelWidth / 2), epilogue.activation);
      if (epilogue.accumulate) value += load_up_to(output + column, left);
      store_up_to(output + column, left, value);
    }
  }
}

// The usual activations get loops of their own, which keep their constants in registers.
inline void finish(const Epilogue& epilogue) {
  const auto with = [&](Activation activation) OUTRIDER_INLINE_LAMBDA {
    finish_rows(epilogue, [=](Floats x) OUTRIDER_INLINE_LAMBDA { return activated(x, activation); });
  };
  switch (epilogue.activation) {
    case Activation::kNone:
      return with(Activation::kNone);
    case Activation::kSilu:
      return with(Activation::kSilu);
    case Activation::kGelu:
      return with(Activation::kGelu);
    case Activation::kGeluTanh:
      return with(Activation::kGeluTanh);
    default:
      return with(epilogue.activation);
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
