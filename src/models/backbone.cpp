#include "models/backbone.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <set>
#include <utility>

#include "models/layers/rope.h"
#include "models/trimmed_batch.h"

namespace outrider {
namespace {

template <typename State>
std::vector<State> states_of(std::span<const Layer> layers, std::optional<State> (Block::*declare)() const) {
  std::vector<State> states;
  for (const auto& block : layers | std::views::join) {
    if (const std::optional<State> state = (*block.*declare)()) states.push_back(*state);
  }
  return states;
}

std::vector<TensorState> tensors_of(std::span<const Layer> layers) {
  std::vector<TensorState> states;
  for (const auto& block : layers | std::views::join) std::ranges::copy(block->tensors(), std::back_inserter(states));
  return states;
}

void add_blocks(std::span<const Layer> layers, PassSize& size) {
  for (const auto& block : layers | std::views::join) {
    block->add_to(size);
    if (block->connection) size.body.add(block->connection->matrices());
  }
}

std::vector<FutureInt> positions_by_axis(const PagedBatch& batch) {
  std::vector<FutureInt> all;
  for (int row = 0; const FutureInt position : batch.positions().values) {
    for (const int shift : batch.layout().rows[row++].rotary_shift)
      all.push_back({position.value + shift, position.future});
  }
  return all;
}

void copy_tap(Rank& rank, Rows residual, Rows target) {
  if (residual.width == target.width) return rank.run(CopyOp{residual, target});
  const float share = static_cast<float>(target.width) / static_cast<float>(residual.width);
  rank.run(ReadStreamsOp{.streams = residual, .scale = share, .output = target});
}

}  // namespace

Backbone::Backbone(Rank& rank, std::vector<Layer> layers, DType cache_dtype)
    : rank_(&rank),
      layers_(std::move(layers)),
      stage_{0, this->layers()},
      cache_(rank, states_of(layers_, &Block::state), tensors_of(layers_), cache_dtype),
      recurrent_cache_(rank, states_of(layers_, &Block::recurrent_state)),
      branch_(rank.device()),
      connection_(rank.device()) {
  Device& device = rank.device();
  for (const Layer& layer : layers_) {
    while (workspaces_.size() < layer.size()) workspaces_.emplace_back(device);
    for (const auto& block : layer) {
      block->shard();
      if (const std::optional<PagedState> state = block->state(); state && !state->source)
        caching_layers_ = static_cast<int>(&layer - layers_.data()) + 1;
      if (block->state() || block->recurrent_state() || !block->tensors().empty())
        stateful_layers_ = static_cast<int>(&layer - layers_.data()) + 1;
      if (!block->tensors().empty()) last_with_tensors_ = block.get();
      const Rope* rope = block->rope();
      if (rope != nullptr && std::ranges::count(rotations_, rope, &Rotation::rope) == 0)
        rotations_.push_back({rope, upload_vector(device, rope->frequencies()), Scratch(device)});
    }
  }
}

void Backbone::interleave_rope(std::span<const int> sections) {
  for (Rotation& rotation : rotations_) {
    std::vector<int> axes(rotation.rope->frequencies().size());
    for (int pair = 0; pair < std::ssize(axes); ++pair) axes[pair] = pair / 3 < sections[pair % 3] ? pair % 3 : 0;
    rotation.axes = upload_ints(rank_->device(), axes);
  }
}

std::vector<Linear> Backbone::matrices(int layer) const {
  std::vector<Linear> all;
  for (const auto& block : layers_[layer]) {
    std::ranges::copy(block->matrices(), std::back_inserter(all));
    if (block->connection && !block->is_parallel)
      std::ranges::copy(block->connection->matrices(), std::back_inserter(all));
  }
  return all;
}

std::vector<Linear> Backbone::expert_matrices(int layer) const {
  std::vector<Linear> all;
  for (const auto& block : layers_[layer]) std::ranges::copy(block->expert_matrices(), std::back_inserter(all));
  return all;
}

int Backbone::chosen_experts() const {
  int most = 0;
  for (const auto& block : layers_ | std::views::join) most = std::max(most, block->chosen_experts());
  return most;
}

PassSize Backbone::pass_size(int layer) const {
  PassSize size;
  add_blocks(layers_in({layer, 1}), size);
  return size;
}

PassSize Backbone::pass_size() const {
  if (whole_size_) return *whole_size_;
  PassSize size{.cache_bytes_per_token = cache_.bytes_per_token(),
                .state_bytes = static_cast<double>(recurrent_cache_.bytes_per_state())};
  add_blocks(layers_, size);
  return size;
}

// The last stage has the last state, so that every earlier one hands on all rows.
std::vector<int> Backbone::cuts() const {
  std::vector<int> layer_of_state;
  std::set<int> cuts;
  for (int layer = 0; layer < layers(); ++layer) {
    if (layer > 0 && layer < stateful_layers_) cuts.insert(layer);
    for (const auto& block : layers_[layer]) {
      if (block->follows_previous_layer()) cuts.erase(layer);
      const std::optional<PagedState> state = block->state();
      if (state) layer_of_state.push_back(layer);
      if (state && state->source) cuts.erase(cuts.upper_bound(layer_of_state[*state->source]), cuts.end());
    }
  }
  return {cuts.begin(), cuts.end()};
}

ModelCache Backbone::cache_of(parallel::Range layers) const {
  const auto among_all = [&](const auto& list) {
    return parallel::Range{static_cast<int>(list(layers_in({0, layers.first})).size()),
                           static_cast<int>(list(layers_in(layers)).size())};
  };
  return cache_.part(among_all([](std::span<const Layer> some) { return states_of(some, &Block::state); }),
                     among_all(tensors_of));
}

StateBytes Backbone::state_bytes(parallel::Range layers) const {
  if (layers == stage_) return {cache_.bytes_per_slot(), recurrent_cache_.bytes_per_state()};
  return {cache_of(layers).bytes_per_slot(),
          RecurrentCache(*rank_, states_of(layers_in(layers), &Block::recurrent_state)).bytes_per_state()};
}

void Backbone::keep_stage(parallel::Range layers) {
  if (layers == stage_) return;
  whole_size_ = pass_size();
  cache_ = cache_of(layers);
  recurrent_cache_ = RecurrentCache(*rank_, states_of(layers_in(layers), &Block::recurrent_state));
  stage_ = layers;
}

void Backbone::plan_buffers(BufferPlan& plan, int rows, int hidden_size) {
  for (Rotation& rotation : rotations_) plan.add_storage(rotation.memory, rows, rotation.rope->width());
  std::size_t workspace = 0;
  for (const auto& block : layers_in(stage_) | std::views::join) {
    workspace = block->is_parallel ? workspace + 1 : 0;
    block->plan_buffers(plan, workspaces_[workspace], rows);
    if (block->output_norm || !block->output_scale.is_one() || block->connection)
      plan.add_activations(branch_, rows, hidden_size);
    if (block->connection) plan.add_activations(connection_, rows, block->connection->scratch_width());
  }
}

Rows Backbone::forward(const PagedBatch& batch, Rows residual, const ForwardOptions& options, Rows layer_inputs) {
  ForwardContext context{*rank_, batch, residual, {options.adapted.begin(), options.adapted.end()}, layer_inputs};
  context.recurrent_batch = recurrent_cache_.begin_pass(batch);
  context.tensors = cache_.tensors();
  const int cut = is_last_stage() ? first_trimmed_layer(batch, options) : stage_.end();
  run_layers(context, stage_.first, cut, options);
  if (!is_last_stage()) return residual;
  copy_taps(layers(), residual, options);
  if (taps_late(options) && !batch.layout().outputs_every_row()) context.keep_rows(batch.output_rows());
  if (cut == layers()) return context.residual;
  const TrimmedBatch trimmed = trim_to_outputs(batch);
  context.keep_rows({trimmed.rows});
  ForwardContext rest{
      *rank_,         trimmed.batch,           context.residual, std::move(context.adapted), context.layer_inputs,
      context.states, context.recurrent_states};
  if (rest.residual.count > 0) run_layers(rest, cut, layers(), options);
  return rest.residual;
}

// A tap needs every row, so one that follows the last state keeps the pass whole.
bool Backbone::taps_late(const ForwardOptions& options) const {
  return !options.routed.is_empty() ||
         std::ranges::any_of(options.taps, [&](int layer) { return layer >= stateful_layers_; });
}

int Backbone::first_trimmed_layer(const PagedBatch& batch, const ForwardOptions& options) const {
  const std::span<const int> taps = options.taps;
  if (!options.routed.is_empty() || !cache_.ends_with_shared_state() || batch.layout().is_padded ||
      batch.layout().outputs_every_row())
    return layers();
  return std::clamp(taps.empty() ? 0 : std::ranges::max(taps) + 1, caching_layers_, layers());
}

void Backbone::run_layers(ForwardContext& context, int first, int end, const ForwardOptions& options) {
  compute_rotations(context.batch);
  const Rows residual = context.residual;
  const bool may_narrow = is_last_stage() && !taps_late(options);
  const int most_chosen = options.routed.width / std::max(layers(), 1);
  std::optional<Rows> input = first == 0 ? options.first_input : std::nullopt;
  std::vector<std::pair<const Block*, Rows>> branches;  // Those that have read the residual, and are yet to add to it.
  for (int index = first; index < end; ++index) {
    if (options.between_layers) options.between_layers();
    if (index > 0) options.images.apply(*rank_, index, residual);
    copy_taps(index, residual, options);
    context.routed = options.routed.columns(index * most_chosen, most_chosen);
    const Layer& layer = layers_[index];
    for (auto next = layer.begin(); next != layer.end();) {
      const Block& block = **next++;
      if (block.state()) context.state = cache_.place_of(context.states++);
      if (block.recurrent_state()) context.recurrent_layer = recurrent_cache_.layer(context.recurrent_states++);
      context.has_last_state = may_narrow && context.states == cache_.states() &&
                               context.recurrent_states == recurrent_cache_.layers() &&
                               (context.tensors.empty() || &block == last_with_tensors_);
      context.rotation = rotation_of(block);
      const Rows read = std::exchange(input, {}).value_or(read_residual(block, context));
      branches.emplace_back(&block, block.forward(context, read, workspaces_[branches.size()]));
      if (context.residual.count == 0) return;
      if (next != layer.end() && (*next)->is_parallel) continue;
      add_branches(branches, context);
      branches.clear();
    }
  }
}

void Backbone::copy_taps(int layer, Rows residual, const ForwardOptions& options) {
  for (int tap = 0; tap < std::ssize(options.taps); ++tap) {
    if (std::min(options.taps[tap], layers()) != layer) continue;
    const int width = options.tapped.width / static_cast<int>(options.taps.size());
    const int stream = options.taps[tap] - output_tap(0);
    copy_tap(*rank_, stream < 0 ? residual : residual.columns(stream * width, width),
             options.tapped.columns(tap * width, width));
  }
}

void Backbone::cache_rows(const PagedBatch& batch, Rows input, std::span<const AdaptedRows> adapted) {
  ForwardContext context{*rank_, batch, input, {adapted.begin(), adapted.end()}};
  compute_rotations(batch);
  for (const auto& block : layers_ | std::views::join) {
    if (!block->state()) continue;
    context.state = cache_.place_of(context.states++);
    context.rotation = rotation_of(*block);
    block->cache(context, input, workspaces_.front());
  }
}

void Backbone::compute_rotations(const PagedBatch& batch) {
  for (auto& [rope, frequencies, memory, rows, axes] : rotations_) {
    const std::vector<FutureInt> by_axis = axes ? positions_by_axis(batch) : std::vector<FutureInt>();
    rows = memory.rows(batch.size(), rope->width());
    rank_->run(RotationOp{.positions = axes ? FutureInts{by_axis, batch.futures()} : batch.positions(),
                          .frequencies = frequencies.get(),
                          .amplitude = rope->amplitude(),
                          .output = rows,
                          .axes = axes.get()});
  }
}

Rows Backbone::rotation_of(const Block& block) const {
  const auto found = std::ranges::find(rotations_, block.rope(), &Rotation::rope);
  return found == rotations_.end() ? Rows{} : found->rows;
}

Rows Backbone::read_residual(const Block& block, ForwardContext& context) {
  if (block.is_parallel && context.write_weights.width > 0) return read_;
  context.write_weights = {};
  if (!block.connection) return context.residual;
  const Rows scratch = connection_.rows(context.residual.count, block.connection->scratch_width());
  const auto [input, weights] = block.connection->read(*rank_, context.residual, context.adapted, scratch);
  context.write_weights = weights;
  return read_ = input;
}

void Backbone::add_branches(std::span<const std::pair<const Block*, Rows>> branches, const ForwardContext& context) {
  const HyperConnection* connection = branches.front().first->connection.get();
  if (connection == nullptr) {
    for (const auto& [block, inner] : branches) add_branch(*block, inner, context);
    return;
  }
  const Rows sum = branch_.rows(context.residual.count, read_.width);
  for (const auto& [block, inner] : branches) block->project(context, inner, block->is_parallel, sum);
  connection->write(context, sum);
}

void Backbone::add_branch(const Block& block, Rows inner, const ForwardContext& context) {
  const Rows residual = context.residual;
  if (block.output_norm || !block.output_scale.is_one()) {
    const Rows branch = branch_.rows(residual.count, residual.width);
    block.project(context, inner, false, branch);
    if (block.output_norm) block.output_norm->apply(*rank_, branch, branch, context.adapted);
    block.output_scale.apply(*rank_, branch, true, residual);
  } else {
    block.project(context, inner, true, residual);
  }
  block.residual_scale.apply(*rank_, residual, false, residual);
  if (block.residual_norm) block.residual_norm->apply(*rank_, residual, residual, context.adapted);
}

}  // namespace outrider
