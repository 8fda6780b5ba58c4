#include "models/backbone.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "models/layers/rope.h"

namespace outrider {
namespace {

std::vector<PagedState> states_of(const std::vector<Layer>& layers) {
  std::vector<PagedState> states;
  for (const auto& block : layers | std::views::join) {
    if (const std::optional<PagedState> state = block->state()) states.push_back(*state);
  }
  return states;
}

}  // namespace

Backbone::Backbone(Device& device, std::vector<Layer> layers, DType cache_dtype)
    : device_(&device), layers_(std::move(layers)), cache_(device, states_of(layers_), cache_dtype), branch_(device) {
  for (const Layer& layer : layers_) {
    while (workspaces_.size() < layer.size()) workspaces_.emplace_back(device);
    for (const auto& block : layer) {
      block->shard();
      const Rope* rope = block->rope();
      if (rope != nullptr && std::ranges::count(rotations_, rope, &Rotation::rope) == 0)
        rotations_.push_back({rope, Scratch(device)});
    }
  }
}

PassSize Backbone::pass_size() const {
  PassSize size{.cache_bytes_per_token = cache_.bytes_per_token()};
  for (const auto& block : layers_ | std::views::join) block->add_to(size);
  return size;
}

// Each of a layer's matrices has the hidden size on one side, so this is a float for each feature of their other sides.
std::int64_t Backbone::row_bytes(int hidden_size) const {
  const double parameters = pass_size().body.operations_per_row / 2 / layers();
  int extra = 0;
  for (const auto& block : layers_ | std::views::join) extra = std::max(extra, block->extra_floats_per_row());
  return static_cast<std::int64_t>((parameters / hidden_size + extra) * sizeof(float));
}

Rows Backbone::forward(const StepPlan& plan, Rows residual, const ForwardOptions& options) {
  upload_rotations(plan);
  ForwardContext context{*device_, residual, {options.adapted.begin(), options.adapted.end()}};
  std::optional<Rows> input = options.first_input;
  int states = 0;
  std::vector<std::pair<const Block*, Rows>> branches;  // Those that have read the residual, and are yet to add to it.
  for (int index = 0; index < layers(); ++index) {
    if (options.between_layers) options.between_layers();
    for (int tap = 0; tap < std::ssize(options.taps); ++tap) {
      if (options.taps[tap] != index) continue;
      device_->copy_rows(residual, options.tapped.columns(tap * residual.width, residual.width));
    }
    const Layer& layer = layers_[index];
    for (auto next = layer.begin(); next != layer.end();) {
      const Block& block = **next++;
      if (block.state()) context.state = cache_.place_of(states++, plan, options.group_plans);
      context.has_last_state = states == cache_.states();
      context.rotation = rotation_of(block);
      const Rows read = std::exchange(input, {}).value_or(context.residual);
      branches.emplace_back(&block, block.forward(context, read, workspaces_[branches.size()]));
      if (context.residual.count == 0) return context.residual;
      if (next != layer.end() && (*next)->is_parallel) continue;
      for (const auto& [reader, inner] : branches) add_branch(*reader, inner, context);
      branches.clear();
    }
  }
  return context.residual;
}

void Backbone::upload_rotations(const StepPlan& plan) {
  for (auto& [rope, memory, rows] : rotations_) {
    rows = memory.rows(static_cast<int>(plan.rows.size()), rope->width());
    device_->upload(rope->rotations(plan), rows);
  }
}

Rows Backbone::rotation_of(const Block& block) const {
  const auto found = std::ranges::find(rotations_, block.rope(), &Rotation::rope);
  return found == rotations_.end() ? Rows{} : found->rows;
}

void Backbone::add_branch(const Block& block, Rows inner, const ForwardContext& context) {
  const Rows residual = context.residual;
  if (!block.output_norm) return block.project(context, inner, true, residual);
  const Rows branch = branch_.rows(residual.count, residual.width);
  block.project(context, inner, false, branch);
  block.output_norm->apply(*device_, branch, branch, context.adapted);
  device_->add_rows(branch, residual);
}

}  // namespace outrider
