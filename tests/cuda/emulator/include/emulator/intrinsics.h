#pragma once

#include <math.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

// Device functions that involve one thread alone.
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= static_cast<std::uint8_t>(bytes >> 8 * (selector >> 4 * i & 7)) << 8 * i;
  return result;
}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

// The C library has taken these names. The hardware, too, goes through base two.
#define __expf(value) exp2f((value) * std::bit_cast<float>(0x3fb8aa3b))
#define __logf(value) (log2f(value) * std::bit_cast<float>(0x3f317218))

// It saturates, and NaN gives zero.
inline int __float2int_rn(float value) {
  if (isnan(value)) return 0;
  if (value >= 0x1p31F) return std::numeric_limits<int>::max();
  return static_cast<int>(rintf(fmaxf(value, -0x1p31F)));
}

template <std::integral A, std::integral B>
constexpr auto min(A a, B b) {
  using T = decltype(a + b);
  return static_cast<T>(b) < static_cast<T>(a) ? static_cast<T>(b) : static_cast<T>(a);
}

template <std::integral A, std::integral B>
constexpr auto max(A a, B b) {
  using T = decltype(a + b);
  return static_cast<T>(a) < static_cast<T>(b) ? static_cast<T>(b) : static_cast<T>(a);
}

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}
template <typename T>
T __ldcs(const T* address) {
  return *address;
}
inline void __threadfence() {}

// Threads switch only at barriers, so plain code is atomic. Sums of floats are left out: their order would show.
template <std::integral T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}
template <std::integral T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}
template <std::integral T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, min(*address, value));
}
template <std::integral T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, max(*address, value));
}
template <std::integral T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}
