#include "models/model.h"

#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {

Model::Model(Rank& rank, ModelParts parts)
    : rank_(&rank), parts_(std::move(parts)), residual_(rank.device()), positions_(rank.device()) {}

PassSize Model::pass_size() const {
  PassSize size = parts_.backbone.pass_size();
  if (parts_.layer_inputs) parts_.layer_inputs->add_to(size);
  size.head.add(parts_.head);
  return size;
}

void Model::plan_buffers(BufferPlan& plan, int rows) {
  plan.add_activations(residual_, rows, hidden_size());
  if (parts_.positions) plan.add_storage(positions_, rows, hidden_size());
  if (parts_.layer_inputs) parts_.layer_inputs->plan_buffers(plan, rows);
  parts_.backbone.plan_buffers(plan, rows, hidden_size());
}

Rows Model::forward(const PagedBatch& batch, const ForwardOptions& options) {
  const Rows residual = residual_.rows(batch.size(), hidden_size());
  parts_.embedding.look_up(
      {.tokens = batch.tokens(), .scale = parts_.embedding_scale, .output = residual, .adapted = options.adapted});
  if (parts_.positions) {
    parts_.positions->look_up({.tokens = batch.positions(),
                               .output = residual,
                               .adapted = options.adapted,
                               .addends = positions_.rows(batch.size(), hidden_size())});
  }
  const Rows layer_inputs =
      parts_.layer_inputs ? parts_.layer_inputs->compute(batch.tokens(), residual, options.adapted) : Rows{};
  const Rows states = parts_.backbone.forward(batch, residual, options, layer_inputs);
  parts_.final_norm.apply(*rank_, states, states, select_adapted_rows(options.adapted, batch.output_rows().values));
  parts_.final_scale.apply(*rank_, states, false, states);
  return states;
}

}  // namespace outrider
