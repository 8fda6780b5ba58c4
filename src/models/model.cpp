#include "models/model.h"

#include <utility>
#include <vector>

#include "models/layers/adaptation.h"

namespace outrider {

Model::Model(Device& device, ModelParts parts) : device_(&device), parts_(std::move(parts)), residual_(device) {}

PassSize Model::pass_size() const {
  PassSize size = parts_.backbone.pass_size();
  size.head.add(parts_.head);
  return size;
}

Rows Model::forward(const StepPlan& plan, const ForwardOptions& options) {
  const Rows residual = residual_.rows(static_cast<int>(plan.rows.size()), hidden_size());
  std::vector<TokenId> ids;
  for (const StepPlan::Row& row : plan.rows) ids.push_back(row.token);
  parts_.embedding.look_up(
      {.tokens = ids, .scale = parts_.embedding_scale, .output = residual, .adapted = options.adapted});
  if (parts_.positions) {
    ids.clear();
    for (const StepPlan::Row& row : plan.rows) ids.push_back(row.position);
    parts_.positions->look_up({.tokens = ids, .accumulate = true, .output = residual, .adapted = options.adapted});
  }
  const Rows states = parts_.backbone.forward(plan, residual, options);
  parts_.final_norm.apply(*device_, states, states, select_adapted_rows(options.adapted, plan.output_rows));
  return states;
}

}  // namespace outrider
