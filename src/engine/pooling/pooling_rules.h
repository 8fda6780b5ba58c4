#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/pooling/pooling_config.h"
#include "outrider/request.h"

namespace outrider {

// What is pooled for one request, and what becomes of it.
struct PoolingRules {
  // Throws InvalidRequest. `state_width` is the model's hidden size.
  PoolingRules(const Request& request, const PoolingConfig& config, int state_width);

  // From the pooler's outputs, or from each token's state. Empty if any is not finite.
  std::vector<float> finish(std::span<const float> values) const;

  bool keeps_tokens;  // Otherwise the mean of these positions goes through the pooler.
  int begin = 0;
  int end = 0;
  int second_text;
  bool sees_ahead;
  int width;  // Of what `finish` is given, for each vector.
  int dimensions;
  bool subtracts;
  PoolingConfig::Function activation;
};

// Throws InvalidRequest unless the model does that task, or with none, generates.
void check_task(const std::optional<PoolingInfo>& model, std::optional<PoolingTask> task);
// Throws InvalidRequest for a prompt that is empty or beyond the context.
void check_pooled_length(std::int64_t tokens, int context);

}  // namespace outrider
