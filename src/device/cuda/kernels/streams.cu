#include "device/cuda/kernels/norm.h"
#include "device/cuda/kernels/streams.h"

// In all, the first index of the grid is the row.
namespace outrider::cuda {
namespace {

constexpr int kStreamThreads = 8 * kWarp;

__device__ __forceinline__ int stream_feature() {
  return static_cast<int>(blockIdx.y) * block_threads() + thread_index();
}

// A warp takes a row, and each of its first lanes a row or a column of the matrix.
__global__ void __launch_bounds__(kWarp) weigh_streams_kernel(const WeighStreamsArgs args) {
  const int size = args.streams;
  const int own = thread_index();
  const auto epsilon = static_cast<float>(args.epsilon);
  float* row = args.weights.row(block_index());
  float* weights = shared_at<float>(0);
  for (int i = own; i < args.weights.width; i += kWarp) {
    const float value = row[i] * args.scales[min(i / size, 2)] + args.biases[i];
    weights[i] = i < size ? activated(value, Activation::kSigmoid) + epsilon : value;
  }
  __syncwarp();
  const int count = own < size && args.weights.width > size ? size : 0;
  float* matrix = weights + 2 * size;
  const auto normalize_line = [&](int first, int step, float added, float raised) {
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += matrix[first + i * step];
    for (int i = 0; i < count; ++i) matrix[first + i * step] = matrix[first + i * step] / (sum + added) + raised;
    __syncwarp();
  };
  float best = -kInfinity;
  for (int i = 0; i < count; ++i) best = fmaxf(best, matrix[own * size + i]);
  for (int i = 0; i < count; ++i) matrix[own * size + i] = expf(matrix[own * size + i] - best);
  normalize_line(own * size, 1, 0, epsilon);
  normalize_line(own, size, epsilon, 0);
  for (int iteration = 1; iteration < args.iterations; ++iteration) {
    normalize_line(own * size, 1, epsilon, 0);
    normalize_line(own, size, epsilon, 0);
  }
  for (int i = own; i < args.weights.width; i += kWarp) row[i] = weights[i];
}

// A thread takes a feature of every stream.
__global__ void __launch_bounds__(kStreamThreads) read_streams_kernel(const ReadStreamsArgs args) {
  const int feature = stream_feature();
  if (feature >= args.output.width) return;
  float sum = 0;
  for (int stream = 0, i = feature; i < args.streams.width; ++stream, i += args.output.width) {
    const int column = args.weights.width == args.streams.width ? i : stream;
    const float weight = args.weights.width > 0 ? args.weights.row(block_index())[column] : 1;
    sum += args.streams.row(block_index())[i] * activated(weight, static_cast<Activation>(args.activation));
  }
  args.output.row(block_index())[feature] = sum * args.scale;
}

__global__ void __launch_bounds__(kStreamThreads) write_streams_kernel(const WriteStreamsOp args) {
  const int width = args.branch.width;
  const int streams = args.gates.width;
  const int feature = stream_feature();
  if (feature >= width) return;
  float* values = args.streams.row(block_index()) + feature;
  float before[kMostStreams];
#pragma unroll
  for (int from = 0; from < kMostStreams; ++from) before[from] = from < streams ? values[from * width] : 0;
  for (int to = 0; to < streams; ++to) {
    float sum = args.mixing.width > 0 ? 0 : values[to * width];
#pragma unroll
    for (int from = 0; from < kMostStreams; ++from) {
      if (from * streams < args.mixing.width) sum += before[from] * args.mixing.row(block_index())[from * streams + to];
    }
    const float gate = 2 * activated(args.gates.row(block_index())[to], Activation::kSigmoid);
    values[to * width] = sum + gate * args.branch.row(block_index())[feature];
  }
}

// The grid is [row][stream].
__global__ void __launch_bounds__(kMostThreads) gate_streams_kernel(const GateStreamsOp args) {
  const int width = args.value.width;
  const int first = static_cast<int>(blockIdx.y) * width;
  float sum = 0;
  for (int i = first + thread_index(); i < first + width; i += block_threads())
    sum += args.keys.row(block_index())[i] * args.queries.row(block_index())[i];
  const float match = reduce_block(sum, Add{}) / sqrtf(static_cast<float>(width));
  const float root = sqrtf(fmaxf(fabsf(match), GateStreamsOp::kLeastMatch));
  const float gate = activated(match > 0 ? root : match < 0 ? -root : match, Activation::kSigmoid);
  for (int i = thread_index(); i < width; i += block_threads())
    args.output.row(block_index())[first + i] = gate * args.value.row(block_index())[i];
}

// The grid is [row][head].
__global__ void __launch_bounds__(kMostThreads) position_heads_kernel(const PositionHeadsArgs args) {
  const int size = args.head_dim;
  const auto head = static_cast<int>(blockIdx.y);
  const float* input = args.input.row(block_index()) + head * size;
  float* output = args.output.row(block_index()) + head * size;
  const Normalizer normalized(args.norm, size, [&](const auto& term) {
    float sum = 0;
    for (int i = thread_index(); i < size; i += block_threads()) sum += term(input[i]);
    return reduce_block(sum, Add{});
  });
  for (int i = thread_index(); i < size; i += block_threads())
    output[i] = normalized(input[i], head * args.weight_step + i);
  __syncthreads();
  const int pairs = args.rotation.width / 2;
  for (int i = thread_index(); i < pairs; i += block_threads()) {
    const float cosine = args.rotation.row(block_index())[i];
    const float sine = args.rotation.row(block_index())[pairs + i] * static_cast<float>(args.direction);
    float* first = output + args.first_rotated + (args.interleaved != 0 ? 2 * i : i);
    float* second = first + (args.interleaved != 0 ? 1 : pairs);
    const float x = *first;
    *first = x * cosine - *second * sine;
    *second = *second * cosine + x * sine;
  }
}

template <typename Args>
Launch launch_on_features(void (*kernel)(Args), const Rows& rows, const Args& args) {
  const int threads = rows.width < kStreamThreads ? round_up(rows.width, kWarp) : kStreamThreads;
  return {kernel, dim3(rows.count, divide_up(rows.width, threads)), threads, 0, args};
}

}  // namespace

Launch weigh_streams(const WeighStreamsArgs& args) {
  return {&weigh_streams_kernel, dim3(args.weights.count), kWarp, args.weights.width * static_cast<int>(sizeof(float)),
          args};
}

Launch read_streams(const ReadStreamsArgs& args) { return launch_on_features(&read_streams_kernel, args.output, args); }

Launch write_streams(const WriteStreamsOp& args) {
  return launch_on_features(&write_streams_kernel, args.branch, args);
}

Launch gate_streams(const GateStreamsOp& args) {
  return {&gate_streams_kernel, dim3(args.keys.count, args.keys.width / args.value.width),
          threads_for_row(args.value.width), kReductionBytes, args};
}

Launch position_heads(const PositionHeadsArgs& args) {
  return {&position_heads_kernel, dim3(args.input.count, args.input.width / args.head_dim),
          threads_for_row(args.head_dim), kReductionBytes, args};
}

}  // namespace outrider::cuda
