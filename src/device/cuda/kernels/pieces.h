#pragma once

#include "device/cuda/kernels/cache_codes.h"
#include "device/cuda/kernels/paged_tensors.h"

// Reading the values of paged tensors.
namespace outrider::cuda {

__device__ __forceinline__ bool is_padding(const BatchPaths& batch) { return batch.paths[blockIdx.x].is_padding(); }
__device__ __forceinline__ History own_history(const BatchPaths& batch) {
  return {batch.paths, block_index(), batch.futures};
}

__device__ __forceinline__ Element code_of(const PagedTensor& tensor) {
  if (tensor.type == DType::kInt8) return Element::kInt8;
  return tensor.type == DType::kFloat8E4M3 ? Element::kFloat8E4M3 : Element::kFloat8E5M2;
}

__device__ __forceinline__ float read_piece(const PagedTensor& tensor, const std::byte* piece, int index) {
  if (tensor.type == DType::kFloat32) return reinterpret_cast<const float*>(piece)[index];
  if (tensor.type == DType::kBFloat16) return __bfloat162float(reinterpret_cast<const __nv_bfloat16*>(piece)[index]);
  if (tensor.type == DType::kFloat16) return __half2float(reinterpret_cast<const __half*>(piece)[index]);
  const unsigned half = decode_two(code_of(tensor), static_cast<unsigned>(piece[index]));
  return __half2float(__ushort_as_half(static_cast<unsigned short>(half))) *
         *reinterpret_cast<const float*>(piece + tensor.scale_offset());
}

// Of a tensor without a ratio.
__device__ __forceinline__ float read_position(const History& history, const PagedTensor& tensor, int position,
                                               int vector, int feature) {
  return read_piece(tensor, history.piece(tensor, position, vector), feature);
}

// Calls visit(feature, value) for every `step`-th feature of an entry's vector, from `first`.
template <typename Visit>
__device__ __forceinline__ void for_each_feature(const History& history, const PagedEntries& entries, int entry,
                                                 int vector, int first, int step, const Visit& visit) {
  const PagedTensor& tensor = entries.tensor;
  if (history.is_latest(tensor, entry)) {
    const float* values = entries.latest.row(history.row()) + vector * tensor.dim;
    for (int feature = first; feature < tensor.dim; feature += step) visit(feature, values[feature]);
    return;
  }
  const int size = tensor.piece_dim();
  for (int feature = first; feature < tensor.dim;) {
    const int index = feature / size;
    const std::byte* piece = history.piece_of(tensor, entry, index, vector);
    for (const int end = min((index + 1) * size, tensor.dim); feature < end; feature += step)
      visit(feature, read_piece(tensor, piece, feature - index * size));
  }
}

}  // namespace outrider::cuda
