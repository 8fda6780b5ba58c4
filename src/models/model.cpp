#include "models/model.h"

#include <utility>
#include <vector>

namespace outrider {

Model::Model(Device& device, ModelParts parts) : device_(&device), parts_(std::move(parts)), residual_(device) {}

PassSize Model::pass_size() const {
  PassSize size = parts_.stack.pass_size();
  size.head.add(parts_.head);
  return size;
}

Rows Model::forward(const StepPlan& plan, const LayerStack::Options& options) {
  const Rows residual = residual_.rows(static_cast<int>(plan.rows.size()), hidden_size());
  std::vector<TokenId> ids;
  for (const StepPlan::Row& row : plan.rows) ids.push_back(row.token);
  parts_.embedding.look_up({.tokens = ids, .output = residual});
  if (parts_.positions) {
    ids.clear();
    for (const StepPlan::Row& row : plan.rows) ids.push_back(row.position);
    parts_.positions->look_up({.tokens = ids, .accumulate = true, .output = residual});
  }
  const Rows states = parts_.stack.run(plan, residual, options);
  device_->normalize(states, parts_.final_norm.op(), Activation::kNone, states);
  return states;
}

}  // namespace outrider
