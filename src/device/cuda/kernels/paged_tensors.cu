#include "device/cuda/kernels/pieces.h"

namespace outrider::cuda {
namespace {

constexpr int kFeatureThreads = 4 * kWarp;

__device__ __forceinline__ int own_feature() { return static_cast<int>(blockIdx.y) * kFeatureThreads + thread_index(); }

// The grid is [row][vector], and a block is a warp.
__global__ void __launch_bounds__(kWarp) write_pieces_kernel(const PagedWriteArgs args) {
  if (is_padding(args.batch)) return;
  const History history = own_history(args.batch);
  const PagedTensor& tensor = args.tensor;
  const auto vector = static_cast<int>(blockIdx.y);
  const int first = history.first_own_feature(tensor);
  const int count = min(tensor.piece_dim(), tensor.dim - first);
  const float* values = args.source.row(block_index()) + vector * tensor.dim + first;
  std::byte* piece = history.piece(tensor, history.position(), vector);
  float factor = 1;
  if (tensor.is_coded()) {
    unsigned bits = 0;
    for (int i = lane_index(); i < count; i += kWarp) bits = Larger{}(bits, magnitude_bits(values[i]));
    const float largest = __uint_as_float(reduce_lanes(bits, Larger{}));
    // What is not finite shows in the scale alone.
    factor = largest > 1e-30F && largest < kInfinity ? largest_code(code_of(tensor)) / largest : 0;
    if (lane_index() == 0)
      *reinterpret_cast<float*>(piece + tensor.scale_offset()) = largest / largest_code(code_of(tensor));
  }
  for (int i = lane_index(); i < count; i += kWarp) {
    if (tensor.is_coded()) {
      piece[i] = static_cast<std::byte>(encode(code_of(tensor), factor > 0 ? values[i] * factor : 0));
    } else if (tensor.type == DType::kBFloat16) {
      reinterpret_cast<__nv_bfloat16*>(piece)[i] = narrow<__nv_bfloat16>(values[i]);
    } else if (tensor.type == DType::kFloat16) {
      reinterpret_cast<__half*>(piece)[i] = narrow<__half>(values[i]);
    } else {
      reinterpret_cast<float*>(piece)[i] = values[i];
    }
  }
}

// A thread takes a feature.
__global__ void __launch_bounds__(kFeatureThreads) pool_kernel(const PoolArgs args) {
  const PagedTensor& tokens = args.tokens;
  const int feature = own_feature();
  if (is_padding(args.batch) || feature >= tokens.dim) return;
  const History history = own_history(args.batch);
  const PoolMembers members(history, static_cast<int>(args.ratio), tokens.vectors);
  const auto score_of = [&](int position) {
    if (tokens.vectors == 1) return 0.0F;
    return read_position(history, tokens, position, members.score_vector(position), feature) +
           args.score_bias[members.bias_vector(position) * tokens.dim + feature];
  };
  float best = -kLargest;
  for (int position = members.first(); position < members.end(); ++position) best = fmaxf(best, score_of(position));
  float sum = 0;
  float total = 0;
  for (int position = members.first(); position < members.end(); ++position) {
    const float weight = expf(score_of(position) - best);
    sum += weight * read_position(history, tokens, position, members.value_vector(position), feature);
    total += weight;
  }
  args.output.row(block_index())[feature] = members.first() < members.end() ? sum / total : 0;
}

__global__ void __launch_bounds__(kWarp) write_tokens_kernel(const HashNgramsArgs args) {
  if (is_padding(args.batch) || thread_index() > 0) return;
  const History history = own_history(args.batch);
  *reinterpret_cast<TokenId*>(history.piece(args.tokens, history.position(), 0)) =
      args.row_tokens[blockIdx.x].resolve(args.batch.futures);
}

__global__ void __launch_bounds__(kWarp) hash_ngrams_kernel(const HashNgramsArgs args) {
  for (int i = thread_index(); i < args.output.width; i += kWarp) {
    const std::uint64_t hash = is_padding(args.batch) ? 0
                                                      : hash_ngram(own_history(args.batch), args.tokens, args.boundary,
                                                                   args.multipliers, 2 + i / args.moduli_each);
    args.output.row<int>(block_index())[i] = static_cast<int>(hash % args.moduli[i]);
  }
}

// A thread takes a feature.
__global__ void __launch_bounds__(kFeatureThreads) dilated_convolution_kernel(const DilatedConvolutionArgs args) {
  const int feature = own_feature();
  if (is_padding(args.batch) || feature >= args.inputs.dim) return;
  const History history = own_history(args.batch);
  float sum = 0;
  for (int tap = 0; tap < args.taps; ++tap) {
    const int position = history.position() - (args.taps - 1 - tap) * args.dilation;
    if (position >= history.first_position())
      sum += read_position(history, args.inputs, position, 0, feature) * args.weights[tap * args.inputs.dim + feature];
  }
  args.output.row(block_index())[feature] += activated(sum, Activation::kSilu);
}

// The grid is [path][tensor]. A thread moves the same words of each slot, so ascending moves overwrite nothing that is
// still to move.
__global__ void __launch_bounds__(kWarp) keep_tensor_slots_kernel(const KeepTensorPathsArgs args) {
  const KeepPathsOp::Path& path = args.paths[blockIdx.x];
  const PagedTensor& tensor = args.tensors[blockIdx.y];
  const auto words_at = [&](int offset) {
    const int slot = path.table.slot_of(tensor.group, path.position + offset);
    return reinterpret_cast<unsigned*>(tensor.piece(slot, path.table.block_size, 0));
  };
  for (int step = 1; path.tree.nodes > 0 && step <= args.futures[path.tree.accepted()]; ++step) {
    const int node = args.futures[path.tree.node(step)];
    if (node == step) continue;
    const unsigned* source = words_at(node);
    unsigned* target = words_at(step);
    for (int i = lane_index(); i < tensor.bytes_per_slot() / 4; i += kWarp) target[i] = source[i];
  }
}

dim3 grid_of_features(const Rows& rows) { return dim3(rows.count, divide_up(rows.width, kFeatureThreads)); }

}  // namespace

Launch write_pieces(const PagedWriteArgs& args) {
  return {&write_pieces_kernel, dim3(args.source.count, args.source.width / args.tensor.dim), kWarp, 0, args};
}

Launch pool_runs(const PoolArgs& args) {
  return {&pool_kernel, grid_of_features(args.output), kFeatureThreads, 0, args};
}

Launch write_tokens(const HashNgramsArgs& args) {
  return {&write_tokens_kernel, dim3(args.output.count), kWarp, 0, args};
}

Launch hash_ngrams(const HashNgramsArgs& args) {
  return {&hash_ngrams_kernel, dim3(args.output.count), kWarp, 0, args};
}

Launch convolve_dilated(const DilatedConvolutionArgs& args) {
  return {&dilated_convolution_kernel, grid_of_features(args.output), kFeatureThreads, 0, args};
}

Launch keep_tensor_slots(const KeepTensorPathsArgs& args) {
  return {&keep_tensor_slots_kernel, dim3(args.path_count, args.tensor_count), kWarp, 0, args};
}

}  // namespace outrider::cuda
