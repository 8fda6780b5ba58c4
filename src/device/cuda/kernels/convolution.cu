#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/recurrence.h"

// What comes before a scan and after it.
namespace outrider::cuda {
namespace {

constexpr int kConvolvingThreads = 128;
constexpr int kChannelsPerThread = 4;
constexpr int kChannelsPerBlock = kConvolvingThreads * kChannelsPerThread;

// A thread's channels of one sequence.
class Convolver {
 public:
  __device__ Convolver(const ConvolutionArgs& args, const RecurrentView& batch, const RecurrentBatch::Run& run)
      : args_(args), batch_(batch), run_(run), position_(run.position.resolve(batch.futures)) {}

  __device__ void convolve(int row) const {
    const RecurrentShape& shape = args_.layer.shape;
    float sums[kChannelsPerThread] = {};
    for_each_channel([&](int i, int channel) { sums[i] = args_.bias != nullptr ? args_.bias[channel] : 0; });
    for (int tap = shape.taps - 1, ancestor = row; tap >= 0; --tap) {
      for_each_channel([&](int i, int channel) {
        sums[i] = fmaf(args_.weights[tap * shape.channels + channel], input(ancestor, channel), sums[i]);
      });
      ancestor = ancestor >= run_.first_row + run_.chain_rows ? batch_.rows[ancestor].parent : ancestor - 1;
    }
    const int draft = row - run_.first_row - run_.kept_rows;
    for_each_channel([&](int i, int channel) {
      args_.output.row(row)[channel] = activated(sums[i], static_cast<Activation>(args_.activation));
      if (draft >= 0 && args_.layer.records.count > 0)
        args_.layer.records.row(run_.first_record + draft)[channel] = input(row, channel);
    });
  }

  // The sequence's own comes last, as the others may read it.
  __device__ void keep_histories() const {
    for (int i = run_.first_save; i < run_.first_save + run_.saves; ++i) {
      const int index = batch_.saves[i].position.resolve(batch_.futures) - position_;
      if (index >= 0 && index < run_.chain_rows) keep_history(run_.first_row + index, batch_.saves[i].state);
    }
    if (run_.kept_rows > 0) keep_history(run_.first_row + run_.kept_rows - 1, run_.state);
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ void for_each_channel(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kChannelsPerThread; ++i) {
      const int channel = static_cast<int>(blockIdx.y) * kChannelsPerBlock + i * kConvolvingThreads + thread_index();
      if (channel < args_.layer.shape.channels) visit(i, channel);
    }
  }

  __device__ float& history(int state, int back, int channel) const {
    const RecurrentShape& shape = args_.layer.shape;
    return args_.layer.states.row(state)[shape.history_offset() + (shape.taps - 1 - back) * shape.channels + channel];
  }

  __device__ float input(int row, int channel) const {
    if (row >= run_.first_row) return args_.input.row(row)[channel];
    return position_ == 0 ? 0 : history(run_.state, run_.first_row - row, channel);
  }

  __device__ void keep_history(int last_row, int state) const {
    for (int back = args_.layer.shape.taps - 1; back > 0; --back)
      for_each_channel(
          [&](int /*i*/, int channel) { history(state, back, channel) = input(last_row + 1 - back, channel); });
  }

  const ConvolutionArgs& args_;
  const RecurrentView& batch_;
  const RecurrentBatch::Run& run_;
  int position_;
};

// A block takes a row. That of a sequence's first takes all that may read its history instead, and then rewrites it.
__global__ void __launch_bounds__(kConvolvingThreads) convolution_kernel(const ConvolutionArgs args) {
  const RecurrentView batch = *args.batch;
  const int row = block_index();
  if (batch.rows[row].run == PagedBatch::kPadding) return;
  const RecurrentBatch::Run run = batch.runs[batch.rows[row].run];
  const Convolver convolver(args, batch, run);
  const int near = min(max(args.layer.shape.taps - 1, 1), run.chain_rows);
  const int index = row - run.first_row;
  if (index >= near && index < run.chain_rows) convolver.convolve(row);
  if (index > 0) return;
  for (int other = 0; other < near + run.rows - run.chain_rows; ++other)
    convolver.convolve(row + (other < near ? other : other - near + run.chain_rows));
  convolver.keep_histories();
}

// A block takes one group of one row.
__global__ void __launch_bounds__(kMostThreads) gated_norm_kernel(const GatedNormArgs args) {
  const int first = static_cast<int>(blockIdx.y) * args.group;
  const float* input = args.input.row(block_index()) + first;
  const float* gates = args.gates.row(block_index()) + first;
  const float* weight = args.weight + static_cast<std::size_t>(blockIdx.y) * args.weight_stride;
  float* output = args.output.row(block_index()) + first;
  const auto gate = [&](int i) { return activated(gates[i], static_cast<Activation>(args.activation)); };
  float squares = 0;
  for_each_value(
      args.group, [&](int i) { return args.gates_first != 0 ? input[i] * gate(i) : input[i]; },
      [&](int /*i*/, float value) { squares = fmaf(value, value, squares); });
  const float scale = 1 / sqrtf(reduce_block(squares, Add{}) / static_cast<float>(args.group) + args.epsilon);
  for_each_value(
      args.group, [&](int i) { return input[i] * gate(i) * weight[i]; },
      [&](int i, float value) { output[i] = value * scale; });
}

}  // namespace

Launch convolve_rows(const ConvolutionArgs& args) {
  return {&convolution_kernel, dim3(args.input.count, divide_up(args.layer.shape.channels, kChannelsPerBlock)),
          kConvolvingThreads, 0, args};
}

Launch normalize_gated(const GatedNormArgs& args) {
  return {&gated_norm_kernel, dim3(args.input.count, args.input.width / args.group), threads_for_row(args.group),
          kReductionBytes, args};
}

}  // namespace outrider::cuda
