#include <cstdint>

#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

// Larger uploads go straight to their place, and are waited for.
constexpr std::size_t kMostStagedUpload = 8 << 20;

Region region_of(Rows rows) {
  return {rows.data, rows.width * sizeof(float), static_cast<std::size_t>(rows.count), rows.stride * sizeof(float)};
}

bool may_overlap(Rows a, Rows b) {
  const auto begin = [](Rows rows) { return reinterpret_cast<std::uintptr_t>(rows.data); };
  const auto end = [](Rows rows) { return reinterpret_cast<std::uintptr_t>(rows.at(rows.count - 1, rows.width)); };
  return begin(a) < end(b) && begin(b) < end(a);
}

}  // namespace

void upload(Context& context, std::span<const float> values, Rows target) {
  if (target.is_empty()) return;
  const Region region = region_of(target);
  if (region.bytes() > kMostStagedUpload) return context.queue.write(values.data(), region);
  auto* staged = const_cast<float*>(context.queue.stage(values.first(region.bytes() / sizeof(float))));
  run(context, CopyOp{{staged, target.count, target.width, target.width}, target});
}

std::vector<float> download(Context& context, Rows source) {
  std::vector<float> values(static_cast<std::size_t>(source.count) * source.width);
  context.queue.read(region_of(source), values.data());
  context.queue.synchronize();
  return values;
}

void run(Context& context, const NormalizeOp& op) {
  if (op.input.is_empty()) return;
  context.queue.push(normalize_rows({op.input, op.output, view_of(op.norm), static_cast<int>(op.activation)}));
}

void run(Context& context, const MultiplyOp& op) {
  if (op.input.is_empty()) return;
  context.queue.push(
      multiply_rows({op.input, op.factors, op.output, static_cast<int>(op.activation), op.accumulate ? 1 : 0}));
}

void run(Context& context, const ClampOp& op) {
  if (!op.input.is_empty()) context.queue.push(clamp_rows({op.input, op.output, op.least, op.most}));
}

void run(Context& context, const RotationOp& op) {
  if (op.output.is_empty()) return;
  context.queue.push(rotation_rows({context.queue.stage(op.positions.values), op.positions.futures, op.frequencies,
                                    op.axes, op.output, op.amplitude, op.run, op.positions.size() / op.output.count}));
}

void run(Context& context, const ScaleQueriesOp& op) {
  if (op.queries.is_empty()) return;
  context.queue.push(
      scale_queries({context.queue.stage(op.positions.values), op.positions.futures, op.queries, op.beta, op.period}));
}

void run(Context& context, const CopyOp& op) {
  if (op.source.is_empty()) return;
  if (op.accumulate && op.target.count == 1) return context.queue.push(sum_rows({op.source, op.target}));
  context.queue.push(move_rows(
      {.source = op.source, .target = op.target, .count = op.source.count, .accumulate = op.accumulate ? 1 : 0}));
}

// All rows move at once, so a gather in place goes through a copy of the source.
void run(Context& context, const GatherOp& op) {
  if (op.from.size() == 0 || op.source.width == 0) return;
  Queue& queue = context.queue;
  Rows source = op.source;
  if (may_overlap(source, op.target)) {
    source.data = context.floats.reserve<float>(queue, static_cast<std::size_t>(source.count) * source.width);
    source.stride = source.width;
    run(context, CopyOp{op.source, source});
  }
  // The kernel reads neither count, and without them more passes are alike.
  queue.push(move_rows({.source = source.slice(0, 0),
                        .target = op.target.slice(0, 0),
                        .future_rows = queue.stage(op.from.values),
                        .futures = op.from.futures,
                        .target_rows = queue.stage(op.to),
                        .count = op.from.size()}));
}

// A recorded pass has the launch even when there is nothing to write.
void run(Context& context, const WriteIntsOp& op) {
  if (!op.writes.empty() || context.queue.is_recording())
    context.queue.push(write_ints({context.queue.stage_list(op.writes)}));
}

}  // namespace outrider::cuda
