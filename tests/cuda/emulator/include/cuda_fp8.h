#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

// It has no infinity, and conversions saturate at 448.
struct __nv_fp8_e4m3 {
  using Format = emulator::SmallFloat<4, 3>;

  __nv_fp8_e4m3() = default;
  explicit __nv_fp8_e4m3(float value) : __x(Format::encode(value, Format::kNan - 1)) {}
  explicit operator float() const { return Format::decode(__x, Format::kNan); }

  unsigned char __x;
};
