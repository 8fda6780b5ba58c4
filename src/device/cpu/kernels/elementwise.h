#pragma once

#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/simd.h"

// Kernels over one row. A sum runs lane by lane from the start of the row, and then across the lanes.
namespace outrider::cpu::OUTRIDER_ISA {

// e^x for x up to 88, to about an ulp. Exactly 0 below -87, which is what lets masked scores add nothing.
OUTRIDER_INLINE Floats exponential(Floats x) {
  const Floats rounder = splat(kRounder);
  const Floats shifted = multiply_add(x, splat(1.44269504F), rounder);
  const Floats power = shifted - rounder;
  const Floats rest = multiply_add(power, splat(2.12194440e-4F), multiply_add(power, splat(-0.693359375F), x));
  Floats series = multiply_add(rest, splat(1.0F / 720), splat(1.0F / 120));
  series = multiply_add(series, rest, splat(1.0F / 24));
  series = multiply_add(series, rest, splat(1.0F / 6));
  series = multiply_add(series, rest, splat(0.5F));
  series = multiply_add(series, rest, splat(1));
  series = multiply_add(series, rest, splat(1));
  const auto scale = bits_as<Floats>((bits_as<Words>(shifted) + 127) << 23);
  return x < -87.0F ? Floats{} : series * scale;
}

// Keeps NaN.
OUTRIDER_INLINE Floats at_most(Floats x, float limit) { return x > limit ? splat(limit) : x; }

// cap * tanh(x / cap)
OUTRIDER_INLINE Floats capped(Floats x, float cap) {
  const Floats growth = exponential(at_most(x * (2 / cap), 80));
  return cap * ((growth - 1.0F) / (growth + 1.0F));
}

// x * sigmoid(y)
OUTRIDER_INLINE Floats gate_by_sigmoid(Floats x, Floats y) { return x / (1.0F + exponential(smaller(splat(87), -y))); }

// The normal distribution's tail comes from Abramowitz and Stegun 7.1.26, whose error is below 1.5e-7.
OUTRIDER_INLINE Floats gelu(Floats x) {
  const Floats z = larger(x, -x) * 0.70710678F;
  const Floats t = 1.0F / multiply_add(z, splat(0.3275911F), splat(1));
  Floats series = multiply_add(t, splat(1.061405429F), splat(-1.453152027F));
  series = multiply_add(series, t, splat(1.421413741F));
  series = multiply_add(series, t, splat(-0.284496736F));
  series = multiply_add(series, t, splat(0.254829592F));
  const Floats tail = 0.5F * series * t * exponential(-z * z);
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

OUTRIDER_INLINE Floats activated(Floats x, Activation activation) {
  switch (activation) {
    case Activation::kNone:
      return x;
    case Activation::kRelu:
      return larger(Floats{}, x);
    case Activation::kSilu:
      return gate_by_sigmoid(x, x);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kGeluTanh:
      return gate_by_sigmoid(x, 1.59576912F * multiply_add(0.044715F * x * x, x, x));
    case Activation::kClampedSwish:
      return gate_by_sigmoid(at_most(x, kSwishLimit), kSwishSlope * at_most(x, kSwishLimit));
    case Activation::kSigmoid:
      return gate_by_sigmoid(splat(1), x);
    case Activation::kReluSquared:
      return larger(Floats{}, x) * x;
    case Activation::kClampedSilu:
      return gate_by_sigmoid(at_most(x, kSiluLimit), at_most(x, kSiluLimit));
  }
  __builtin_unreachable();
}

// What an activated gate multiplies.
OUTRIDER_INLINE Floats gated_value(Floats x, Activation activation) {
  if (activation == Activation::kClampedSilu) return -at_most(-at_most(x, kSiluLimit), kSiluLimit);
  return activation == Activation::kClampedSwish ? 1.0F - at_most(-at_most(x, kSwishLimit), kSwishLimit) : x;
}

inline void activate(float* values, int count, Activation activation) {
  for (int i = 0; i < count; i += kLanes) {
    store_up_to(values + i, count - i, activated(load_up_to(values + i, count - i), activation));
  }
}

inline void multiply_row(const float* input, int count, const float* factors, int run, Activation activation,
                         bool accumulate, float* output) {
  const auto apply = [&](int i, int left, Floats factor) {
    const Floats product = load_up_to(input + i, left) * factor;
    store_up_to(output + i, left, accumulate ? load_up_to(output + i, left) + product : product);
  };
  if (run == 1) {
    for (int i = 0; i < count; i += kLanes)
      apply(i, count - i, activated(load_up_to(factors + i, count - i), activation));
    return;
  }
  for (int first = 0; first < count; first += run) {
    const Floats factor = activated(splat(*factors++), activation);
    for (int i = 0; i < run; i += kLanes) apply(first + i, run - i, factor);
  }
}

inline void normalize(const float* input, int count, const float* weight, const float* bias, float epsilon,
                      bool centered, float* output) {
  float mean = 0;
  if (centered) {
    Floats sums{};
    for (int i = 0; i < count; i += kLanes) sums += load_up_to(input + i, count - i);
    mean = sum_of_lanes(sums) / static_cast<float>(count);
  }
  Floats squares{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats deviation = load_up_to(input + i, count - i, mean) - mean;
    squares = multiply_add(deviation, deviation, squares);
  }
  const float scale = 1 / __builtin_sqrtf(sum_of_lanes(squares) / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; i += kLanes) {
    Floats value = (load_up_to(input + i, count - i) - mean) * scale;
    if (weight != nullptr) value *= load_up_to(weight + i, count - i);
    if (bias != nullptr) value += load_up_to(bias + i, count - i);
    store_up_to(output + i, count - i, value);
  }
}

inline void rotate(float* head, const float* cosines, const float* sines, int pairs) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int left = pairs - i;
    const Floats x = load_up_to(head + i, left);
    const Floats y = load_up_to(head + pairs + i, left);
    const Floats cosine = load_up_to(cosines + i, left);
    const Floats sine = load_up_to(sines + i, left);
    store_up_to(head + i, left, x * cosine - y * sine);
    store_up_to(head + pairs + i, left, y * cosine + x * sine);
  }
}

inline float largest_magnitude(const float* values, int count) {
  // As integers, magnitudes keep their order and NaN is the largest.
  Ints magnitudes{};
  for (int i = 0; i < count; i += kLanes) {
    magnitudes = larger(magnitudes, bits_as<Ints>(load_up_to(values + i, count - i)) & 0x7fffffff);
  }
  return bits_as<float>(reduce(magnitudes, [](auto a, auto b) { return larger(a, b); }));
}

inline float maximum(const float* values, int count) {
  Floats best = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) best = larger(load_up_to(values + i, count - i, -kInfinity), best);
  return largest_lane(best);
}

inline int find(const float* values, int count, float value) {
  int i = 0;
  while (i + kLanes <= count && !any_lane(load(values + i) == value)) i += kLanes;
  while (i < count && values[i] != value) ++i;
  return i;
}

inline double exponentiate(const float* values, int count, float shift, float scale, float* output) {
  // Short float sums added in double: one float sum over a vocabulary would lose the many small terms.
  constexpr int kRun = 512;
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    Floats sums{};
    for (int i = first; i < smaller(first + kRun, count); i += kLanes) {
      const Floats weights = exponential((load_up_to(values + i, count - i, -kInfinity) - shift) * scale);
      store_up_to(output + i, count - i, weights);
      sums += weights;
    }
    total += sum_of_lanes(sums);
  }
  return total;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
