#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "device/activation.h"
#include "device/buffer.h"
#include "device/cuda/kernels/launch.h"
#include "device/cuda/shared_memory.h"

// Small pieces that many kernels share.
namespace outrider::cuda {

inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kMostThreads = 1024;
// The widest access of one thread, and the unit of asynchronous copies.
inline constexpr int kChunkBytes = 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLargest = std::numeric_limits<float>::max();

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_index() { return static_cast<int>(blockIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }

template <typename T>
__device__ __forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(shared_memory() + offset);
}

template <typename To, typename From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <typename T>
__device__ __forceinline__ T narrow(float value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return value;
  }
}

// For rows that may be bfloat16.
__device__ __forceinline__ float load_value(const Rows& rows, int row, int column) {
  return rows.type == DType::kBFloat16 ? __bfloat162float(rows.row<__nv_bfloat16>(row)[column]) : rows.row(row)[column];
}

__device__ __forceinline__ void store_value(const Rows& rows, int row, int column, float value) {
  if (rows.type == DType::kBFloat16) {
    rows.row<__nv_bfloat16>(row)[column] = narrow<__nv_bfloat16>(value);
  } else {
    rows.row(row)[column] = value;
  }
}

// Narrows four values and stores them with one instruction.
__device__ __forceinline__ void store_four(float* target, float4 values) {
  *reinterpret_cast<float4*>(target) = values;
}
__device__ __forceinline__ void store_four(__half* target, float4 values) {
  *reinterpret_cast<uint2*>(target) = {bits_as<unsigned>(__floats2half2_rn(values.x, values.y)),
                                       bits_as<unsigned>(__floats2half2_rn(values.z, values.w))};
}
__device__ __forceinline__ void store_four(__nv_bfloat16* target, float4 values) {
  *reinterpret_cast<uint2*>(target) = {bits_as<unsigned>(__floats2bfloat162_rn(values.x, values.y)),
                                       bits_as<unsigned>(__floats2bfloat162_rn(values.z, values.w))};
}

struct Add {
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// As integers, magnitudes keep their order and NaN is the largest.
__device__ __forceinline__ unsigned magnitude_bits(float value) { return __float_as_uint(value) & 0x7fffffff; }

// Over each run of neighbouring lanes, all of which get the same bits. The whole warp must call it.
template <int Lanes = kWarp, typename T, typename Combine>
__device__ __forceinline__ T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// `reduce_block` uses this much at the start of shared memory.
inline constexpr int kReductionBytes = kWarp * 8;

// Every thread gets the result. Zero must leave `combine` unchanged.
template <typename T, typename Combine>
__device__ __forceinline__ T reduce_block(T value, Combine combine) {
  value = reduce_lanes(value, combine);
  if (block_threads() == kWarp) return value;
  if (lane_index() == 0) shared_at<T>(0)[warp_index()] = value;
  __syncthreads();
  value = lane_index() < block_threads() / kWarp ? shared_at<T>(0)[lane_index()] : T{};
  __syncthreads();
  return reduce_lanes(value, combine);
}

// Calls visit(index, value) for this thread's share of a row. Several loads are issued before the first is used,
// because a block that is alone on its multiprocessor has nothing else to hide their latency with.
template <typename Load, typename Visit>
__device__ __forceinline__ void for_each_value(int count, const Load& load, const Visit& visit) {
  constexpr int kBatch = 8;
  const int threads = block_threads();
  for (int first = thread_index(); first < count; first += kBatch * threads) {
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = first + i * threads < count ? load(first + i * threads) : 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * threads < count) visit(first + i * threads, values[i]);
    }
  }
}

// For a block that handles one row. It depends on the width alone, and so does the order of the block's sums.
inline int threads_for_row(int width) {
  const int threads = round_up(divide_up(width, 4), kWarp);
  return threads < kWarp ? kWarp : threads < kMostThreads ? threads : kMostThreads;
}

__device__ __forceinline__ float activated(float x, Activation activation) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kReluSquared) return x < 0 ? 0 : x * x;
  if (activation == Activation::kGelu) return 0.5F * x * erfcf(-0.70710678F * x);
  if (activation == Activation::kClampedSwish && x > kSwishLimit) x = kSwishLimit;
  if (activation == Activation::kClampedSilu) {
    x = x > kSiluLimit ? kSiluLimit : x;
    activation = Activation::kSilu;
  }
  const bool is_sigmoid = activation == Activation::kSigmoid;
  const float gate = activation == Activation::kSilu || is_sigmoid ? x
                     : activation == Activation::kClampedSwish     ? kSwishSlope * x
                                                                   : 1.59576912F * fmaf(0.044715F * x * x, x, x);
  return (is_sigmoid ? 1 : x) / (1 + expf(fminf(87, -gate)));
}

// What an activated gate multiplies.
__device__ __forceinline__ float gated_value(float x, Activation activation) {
  if (activation == Activation::kClampedSilu) return x > kSiluLimit ? kSiluLimit : x < -kSiluLimit ? -kSiluLimit : x;
  if (activation != Activation::kClampedSwish) return x;
  return (x > kSwishLimit ? kSwishLimit : x < -kSwishLimit ? -kSwishLimit : x) + 1;
}

__device__ __forceinline__ float capped(float x, Cap cap) {
  return cap.limit != 0 ? cap.limit * tanhf(x * cap.inverse) : x;
}

// Calls visit(T{}) with the type that tensor cores multiply.
template <typename Visit>
auto with_operand(Element operand, const Visit& visit) {
  if (operand == Element::kFloat32) return visit(float{});
  return operand == Element::kBFloat16 ? visit(__nv_bfloat16{}) : visit(__half{});
}

}  // namespace outrider::cuda
