#include "models/model.h"

#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

std::vector<FutureInt> moved(FutureInts positions, int by) {
  std::vector<FutureInt> all(positions.values.begin(), positions.values.end());
  for (FutureInt& position : all) position.value += by;
  return all;
}

std::vector<FutureInt> token_types_of(const ForwardBatch& batch, int types) {
  std::vector<FutureInt> all(batch.size());
  for (const ForwardBatch::Sequence& sequence : batch.sequences) {
    for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row)
      all[row] = {types > 1 && sequence.second_text > 0 && batch.rows[row].position >= sequence.second_text ? 1 : 0};
  }
  return all;
}

}  // namespace

Model::Model(Rank& rank, ModelParts parts)
    : rank_(&rank),
      parts_(std::move(parts)),
      residual_(rank.device()),
      positions_(rank.device()),
      mixed_(rank.device()) {}

PassSize Model::pass_size() const {
  PassSize size = parts_.backbone.pass_size();
  if (parts_.layer_inputs) parts_.layer_inputs->add_to(size);
  if (parts_.mixer) size.body.add(parts_.mixer->matrices());
  if (!parts_.pooler) size.head.add(parts_.head);
  return size;
}

void Model::plan_buffers(BufferPlan& plan, int rows) {
  plan.add_activations(residual_, rows, streams() * hidden_size());
  if (parts_.mixer) plan.add_activations(mixed_, rows, parts_.mixer->scratch_width());
  if (parts_.positions) plan.add_storage(positions_, rows, hidden_size());
  if (parts_.layer_inputs) parts_.layer_inputs->plan_buffers(plan, rows);
  parts_.backbone.plan_buffers(plan, rows, hidden_size());
}

Rows Model::forward(const PagedBatch& batch, const ForwardOptions& options) {
  const auto [residual, layer_inputs] = embed(batch, options);
  return normalize(parts_.backbone.forward(batch, residual, options, layer_inputs),
                   select_adapted_rows(options.adapted, batch.output_rows().values));
}

StageRows Model::stage_rows(int count) {
  return {residual_.rows(count, streams() * hidden_size()),
          parts_.layer_inputs ? parts_.layer_inputs->rows(count) : Rows{}};
}

StageRows Model::embed(const PagedBatch& batch, const ForwardOptions& options) {
  const Rows all_streams = stage_rows(batch.size()).residual;
  const Rows residual = all_streams.columns(0, hidden_size());
  parts_.embedding.look_up(
      {.tokens = batch.tokens(), .scale = parts_.embedding_scale, .output = residual, .adapted = options.adapted});
  const auto add_rows_of = [&](const Linear& table, FutureInts rows) {
    table.look_up({.tokens = rows,
                   .output = residual,
                   .adapted = options.adapted,
                   .addends = positions_.rows(batch.size(), hidden_size())});
  };
  if (parts_.positions)
    add_rows_of(*parts_.positions, {moved(batch.positions(), parts_.first_position), batch.futures()});
  if (const std::optional<Linear>& types = parts_.token_types)
    add_rows_of(*types, {token_types_of(batch.layout(), types->outputs())});
  if (parts_.embedding_norm) parts_.embedding_norm->apply(*rank_, residual, residual, options.adapted);
  options.images.apply(*rank_, 0, residual);
  const Rows layer_inputs =
      parts_.layer_inputs ? parts_.layer_inputs->compute(batch.tokens(), residual, options.images.runs, options.adapted)
                          : Rows{};
  for (int stream = 1; stream < streams(); ++stream)
    rank_->run(CopyOp{residual, all_streams.columns(stream * hidden_size(), hidden_size())});
  return {all_streams, layer_inputs};
}

Rows Model::normalize(Rows states, std::span<const AdaptedRows> adapted) {
  if (parts_.mixer)
    states =
        parts_.mixer->read(*rank_, states, adapted, mixed_.rows(states.count, parts_.mixer->scratch_width())).input;
  if (parts_.final_norm) parts_.final_norm->apply(*rank_, states, states, adapted);
  parts_.final_scale.apply(*rank_, states, false, states);
  return states;
}

}  // namespace outrider
