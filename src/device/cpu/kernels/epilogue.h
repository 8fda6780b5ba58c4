#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu::OUTRIDER_ISA {

inline void finish(const Epilogue& epilogue) {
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
      Floats value = activated(affine(column), epilogue.activation);
      if (epilogue.cap != 0) value = capped(value, epilogue.cap);
      if (epilogue.gated) value *= gated_value(affine(column + kPanelWidth / 2), epilogue.activation);
      if (epilogue.accumulate) value += load_up_to(output + column, left);
      store_up_to(output + column, left, value);
    }
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
