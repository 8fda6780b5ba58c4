#pragma once

#include <mma.h>

#include "device/cuda/kernels/primitives.h"

namespace outrider::cuda {

// Bytes added to each line of a tile in shared memory. Lines are then an odd number of chunks apart, so the eight that
// a tensor-core load reads at once lie in different banks.
inline constexpr int kLinePadding = kChunkBytes;

template <typename T>
struct TensorCoreElement {
  using Type = T;
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// These tensor cores have no bfloat16. Its kernels must still compile, but the host launches the float16 ones.
template <>
struct TensorCoreElement<__nv_bfloat16> {
  using Type = __half;
};
#endif

// Products of 16 x 16 tiles, by a whole warp. Which lane holds which element is unspecified, but is the same for all
// fragments of one type. Pointers are aligned to 32 bytes, and strides (in elements) to 16.
template <typename T>
struct TensorCore {
  using Operand = typename TensorCoreElement<T>::Type;
  template <typename Use, typename Layout>
  using Fragment = nvcuda::wmma::fragment<Use, kTile, kTile, kTile, Operand, Layout>;

  using Left = Fragment<nvcuda::wmma::matrix_a, nvcuda::wmma::row_major>;        // [m][k]
  using Right = Fragment<nvcuda::wmma::matrix_b, nvcuda::wmma::row_major>;       // [k][n]
  using Transposed = Fragment<nvcuda::wmma::matrix_b, nvcuda::wmma::col_major>;  // [n][k]
  using Sums = nvcuda::wmma::fragment<nvcuda::wmma::accumulator, kTile, kTile, kTile, float>;

  template <typename Factor>
  static __device__ __forceinline__ void load(Factor& factor, const T* tile, int stride) {
    nvcuda::wmma::load_matrix_sync(factor, reinterpret_cast<const Operand*>(tile), stride);
  }
  template <typename Factor>
  static __device__ __forceinline__ void add_product(Sums& sums, const Left& left, const Factor& right) {
    nvcuda::wmma::mma_sync(sums, left, right, sums);
  }

  static __device__ __forceinline__ void clear(Sums& sums) { nvcuda::wmma::fill_fragment(sums, 0.0F); }
  // These two see memory as [m][n].
  static __device__ __forceinline__ void load_sums(Sums& sums, const float* tile, int stride) {
    nvcuda::wmma::load_matrix_sync(sums, tile, stride, nvcuda::wmma::mem_row_major);
  }
  static __device__ __forceinline__ void store(float* tile, const Sums& sums, int stride) {
    nvcuda::wmma::store_matrix_sync(tile, sums, stride, nvcuda::wmma::mem_row_major);
  }
  static __device__ __forceinline__ void store_transposed(float* tile, const Sums& sums, int stride) {
    nvcuda::wmma::store_matrix_sync(tile, sums, stride, nvcuda::wmma::mem_col_major);
  }
};

// The same interface in plain float32 arithmetic, since tensor cores would drop 13 bits. A lane sums eight
// neighbouring columns of one row. Factors stay in memory, which must not change until they have been multiplied.
template <>
struct TensorCore<float> {
  struct Tile {
    const float* data;
    int stride;

    __device__ __forceinline__ float4 four(int line, int first) const {
      return *reinterpret_cast<const float4*>(data + line * stride + first);
    }
  };
  struct Left : Tile {};
  struct Right : Tile {};
  struct Transposed : Tile {};
  struct Sums {
    static constexpr int num_elements = 8;  // NOLINT(readability-identifier-naming): as in wmma.
    float x[num_elements];
  };

  static __device__ __forceinline__ void load(Tile& factor, const float* tile, int stride) { factor = {tile, stride}; }

  static __device__ __forceinline__ void add_product(Sums& sums, const Left& left, const Transposed& right) {
#pragma unroll 1
    for (int k = 0; k < kTile; k += 4) {
      const float4 a = left.four(row(), k);
#pragma unroll
      for (int i = 0; i < Sums::num_elements; ++i) {
        const float4 b = right.four(column(i), k);
        sums.x[i] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sums.x[i]))));
      }
    }
  }

  static __device__ __forceinline__ void add_product(Sums& sums, const Left& left, const Right& right) {
#pragma unroll 4
    for (int k = 0; k < kTile; ++k) {
      const float a = left.data[row() * left.stride + k];
#pragma unroll
      for (int i = 0; i < Sums::num_elements; i += 4) {
        const float4 b = right.four(k, column(i));
        sums.x[i] = fmaf(a, b.x, sums.x[i]);
        sums.x[i + 1] = fmaf(a, b.y, sums.x[i + 1]);
        sums.x[i + 2] = fmaf(a, b.z, sums.x[i + 2]);
        sums.x[i + 3] = fmaf(a, b.w, sums.x[i + 3]);
      }
    }
  }

  static __device__ __forceinline__ void clear(Sums& sums) { sums = {}; }
  static __device__ __forceinline__ void load_sums(Sums& sums, const float* tile, int stride) {
#pragma unroll
    for (int i = 0; i < Sums::num_elements; ++i) sums.x[i] = tile[row() * stride + column(i)];
  }
  static __device__ __forceinline__ void store(float* tile, const Sums& sums, int stride) {
#pragma unroll
    for (int i = 0; i < Sums::num_elements; ++i) tile[row() * stride + column(i)] = sums.x[i];
  }
  static __device__ __forceinline__ void store_transposed(float* tile, const Sums& sums, int stride) {
#pragma unroll
    for (int i = 0; i < Sums::num_elements; ++i) tile[column(i) * stride + row()] = sums.x[i];
  }

 private:
  static __device__ __forceinline__ int row() { return lane_index() % kTile; }
  static __device__ __forceinline__ int column(int element) {
    return lane_index() / kTile * Sums::num_elements + element;
  }
};

}  // namespace outrider::cuda
