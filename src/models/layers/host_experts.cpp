#include "models/layers/host_experts.h"

#include <algorithm>

namespace outrider {
namespace {

const float* host_copy(Device& device, const float* values, int count, std::vector<float>& copy) {
  if (values == nullptr) return nullptr;
  if (copy.empty()) copy = device.download({const_cast<float*>(values), 1, count, count});
  return copy.data();
}

}  // namespace

void HostExperts::run(Rank& rank, const ExpertsOp& op, int real_rows) {
  Device& gpu = rank.device();
  ExpertsOp own = op;
  own.gating.bias = host_copy(gpu, op.gating.bias, op.scores.width, bias_);
  own.gating.expert_scales = host_copy(gpu, op.gating.expert_scales, op.scores.width, expert_scales_);

  float* const first = std::min(op.input.row(0), op.scores.row(0));
  const int width = op.input.width + op.scores.width + op.listed.width;
  std::vector<float> given = gpu.download({first, real_rows, width, op.input.stride});
  for (Rows* rows : {&own.input, &own.scores, &own.listed})
    *rows = {given.data() + (rows->row(0) - first), real_rows, rows->width, width};
  const auto room_for = [&](Rows& rows) {
    std::vector<float> values(std::size_t{1} * rows.count * rows.width);
    rows = {values.data(), real_rows, rows.width, rows.width};
    return values;
  };
  const std::vector<float> results = room_for(own.output);
  const std::vector<float> routed = room_for(own.routed);
  own.accumulate = false;
  rank.cpu().run(own);

  const Rows landing = op.accumulate ? op.input : op.output;
  gpu.upload(results, landing);
  if (op.accumulate) gpu.run(CopyOp{landing, op.output, true});
  gpu.upload(routed, op.routed);
}

}  // namespace outrider
