#include <cstdint>

#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

// Larger uploads go straight to their place, and are waited for.
constexpr std::size_t kMostStagedUpload = 8 << 20;

bool is_empty(Rows rows) { return rows.count == 0 || rows.width == 0; }

Region region_of(Rows rows) {
  return {rows.data, rows.width * sizeof(float), static_cast<std::size_t>(rows.count), rows.stride * sizeof(float)};
}

bool may_overlap(Rows a, Rows b) {
  const auto begin = [](Rows rows) { return reinterpret_cast<std::uintptr_t>(rows.data); };
  const auto end = [](Rows rows) { return reinterpret_cast<std::uintptr_t>(rows.row(rows.count - 1) + rows.width); };
  return begin(a) < end(b) && begin(b) < end(a);
}

// Rows are gathered all at once. So one that an earlier row would have replaced is traced back to that row's source.
std::vector<int> original_rows(Rows source, std::span<const int> rows, Rows target) {
  std::vector<int> originals(rows.begin(), rows.end());
  const std::ptrdiff_t distance = target.data - source.data;
  if (source.stride != target.stride || distance % source.stride != 0) return originals;
  for (int i = 0; i < std::ssize(rows); ++i) {
    const std::ptrdiff_t as_target = rows[i] - distance / source.stride;
    if (as_target >= 0 && as_target < i) originals[i] = originals[as_target];
  }
  return originals;
}

}  // namespace

void upload(Context& context, std::span<const float> values, Rows target) {
  if (is_empty(target)) return;
  const Region region = region_of(target);
  if (region.bytes() > kMostStagedUpload) return context.queue.write(values.data(), region);
  auto* staged = const_cast<float*>(context.queue.stage(values.first(region.bytes() / sizeof(float))));
  copy_rows(context, {staged, target.count, target.width, target.width}, target, false);
}

std::vector<float> download(Context& context, Rows source) {
  std::vector<float> values(static_cast<std::size_t>(source.count) * source.width);
  context.queue.read(region_of(source), values.data());
  context.queue.synchronize();
  return values;
}

void normalize(Context& context, Rows input, const NormOp& norm, Activation activation, Rows output) {
  if (!is_empty(input))
    context.queue.push(normalize_rows({input, output, view_of(norm), static_cast<int>(activation)}));
}

void copy_rows(Context& context, Rows source, Rows target, bool accumulate) {
  if (!is_empty(source)) context.queue.push(move_rows({source, target.slice(0, source.count), nullptr, accumulate}));
}

void gather_rows(Context& context, Rows source, std::span<const int> rows, Rows target) {
  target = {target.data, static_cast<int>(rows.size()), source.width, target.stride};
  if (is_empty(target)) return;
  Queue& queue = context.queue;
  if (!may_overlap(source, target)) return queue.push(move_rows({source, target, queue.stage(rows), false}));
  const Rows gathered{context.floats.reserve<float>(queue, rows.size() * source.width), target.count, source.width,
                      source.width};
  queue.push(move_rows({source, gathered, queue.stage(original_rows(source, rows, target)), false}));
  copy_rows(context, gathered, target, false);
}

}  // namespace outrider::cuda
