#pragma once

#include "device/cuda/instructions.h"
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/primitives.h"

// How rows become float16 or E4M3 operands, with a scale for each row.
namespace outrider::cuda {

// The power of two that brings a row's largest magnitude just under 2^15. Float16 then cannot overflow, and keeps all
// its bits for values down to 2^-28 of the largest. Each thread of the block gives the largest that it has seen.
__device__ __forceinline__ float float16_factor(unsigned largest) {
  constexpr int kExponentBias = 127;
  constexpr int kWanted = 14;
  const int exponent = static_cast<int>(reduce_block(largest, Larger{}) >> 23) - kExponentBias;
  return __uint_as_float(static_cast<unsigned>(min(kWanted - exponent, kExponentBias - 1) + kExponentBias) << 23);
}

// E4M3 operands are so much smaller than float16 ones, which brings them under 2^8.
inline constexpr float kFloat8Share = 0x1p-7F;

// From two values with their row's factor. E4M3 has no infinity, so that becomes NaN rather than the largest number.
__device__ __forceinline__ unsigned float8_operands(float low, float high) {
  return narrow_to_float8(fmaf(low, 0, low * kFloat8Share), fmaf(high, 0, high * kFloat8Share));
}

// The halves of a unit are interleaved, which is the order in which codes come out of their planes.
constexpr int float8_place(int input) {
  constexpr int kHalf = kUnitDepth / 2;
  return input / kUnitDepth * kUnitDepth + input % kHalf * 2 + input / kHalf % 2;
}

__device__ __forceinline__ float4 load_four(const float* values) { return *reinterpret_cast<const float4*>(values); }
__device__ __forceinline__ float4 load_four(const __nv_bfloat16* values) {
  const uint2 pairs = *reinterpret_cast<const uint2*>(values);
  return {__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xffff0000), __uint_as_float(pairs.y << 16),
          __uint_as_float(pairs.y & 0xffff0000)};
}

// Calls visit(piece, first, second) for this thread's pieces of a row: eight inputs whose operands are neighbours. The
// loads of a batch overlap, as a small block has little else to hide their latency with.
template <bool Float8, typename Stored, typename Visit>
__device__ __forceinline__ void for_each_piece(const Rows& rows, int row, int pieces, const Visit& visit) {
  constexpr int kBatch = 8;
  constexpr int kUnitPieces = kUnitDepth / 8;
  const auto four_at = [width = rows.width, values = rows.row<Stored>(row)](int input) {
    return input < width ? load_four(values + input) : float4{};
  };
#pragma unroll 1
  for (int first = thread_index(); first < pieces; first += kBatch * block_threads()) {
    float4 fours[kBatch][2];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int piece = first + i * block_threads();
      const int input = Float8 ? piece * 8 - piece % kUnitPieces * 4 : piece * 8;
      fours[i][0] = four_at(input);
      fours[i][1] = four_at(input + (Float8 ? kUnitDepth / 2 : 4));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (const int piece = first + i * block_threads(); piece < pieces) visit(piece, fours[i][0], fours[i][1]);
    }
  }
}

// To the same bits as `prepare_inputs`, since the largest magnitude depends on no order.
template <bool Float8, typename Stored>
__device__ __forceinline__ void narrow_row(const MatmulArgs& args, int row) {
  const RawInputs& raw = *args.raw_inputs;
  const int pieces = args.layout.depth() / 8;
  unsigned largest = 0;
  for_each_piece<Float8, Stored>(raw.rows, row, pieces, [&](int /*piece*/, float4 a, float4 b) {
    const float values[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
    for (const float value : values) largest = max(largest, magnitude_bits(value));
  });
  const float factor = float16_factor(largest);
  const auto pair = [&](float low, float high) {
    return Float8 ? float8_operands(low * factor, high * factor)
                  : bits_as<unsigned>(__floats2half2_rn(low * factor, high * factor));
  };
  std::byte* operands = raw.operands + row * args.input_stride;
  for_each_piece<Float8, Stored>(raw.rows, row, pieces, [&](int piece, float4 a, float4 b) {
    if constexpr (Float8) {
      reinterpret_cast<uint2*>(operands)[piece] = {pair(a.x, b.x) | pair(a.y, b.y) << 16,
                                                   pair(a.z, b.z) | pair(a.w, b.w) << 16};
    } else {
      reinterpret_cast<uint4*>(operands)[piece] = {pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
    }
  });
  if (thread_index() == 0) raw.finishes[row] = {nullptr, args.bias, nullptr, 1 / factor, 0};
}

// The first blocks to come narrow a row each, and every block returns once all rows are ready. A block waits only for
// rows that running blocks have taken, so it cannot wait for ever. It uses a word of shared memory for each warp.
template <bool Float8>
__device__ __forceinline__ void narrow_raw_inputs(const MatmulArgs& args) {
  const int rows = args.output.count;
  for (;;) {
    if (thread_index() == 0) *shared_at<int>(0) = atomicAdd(&args.raw_inputs->taken, 1);
    __syncthreads();
    const int row = *shared_at<int>(0);
    __syncthreads();
    if (row >= rows) break;
    if (args.raw_inputs->rows.type == DType::kBFloat16) {
      narrow_row<Float8, __nv_bfloat16>(args, row);
    } else {
      narrow_row<Float8, float>(args, row);
    }
    __threadfence();
    __syncthreads();
    if (thread_index() == 0) atomicAdd(&args.raw_inputs->ready, 1);
  }
  if (thread_index() == 0) {
    const volatile int* ready = &args.raw_inputs->ready;
    while (*ready < rows) {
    }
    __threadfence();
  }
  __syncthreads();
}

}  // namespace outrider::cuda
