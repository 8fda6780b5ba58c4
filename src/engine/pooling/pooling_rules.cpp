#include "engine/pooling/pooling_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace outrider {
namespace {

using Function = PoolingConfig::Function;

void divide(std::span<float> values, double divisor) {
  for (float& value : values) value = static_cast<float>(value / divisor);
}

void activate(Function function, std::span<float> values) {
  constexpr double kLeastNorm = 1e-12;
  if (function == Function::kNormalize) {
    double squares = 0;
    for (const double value : values) squares += value * value;
    divide(values, std::max(std::sqrt(squares), kLeastNorm));
  } else if (function == Function::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
  } else if (function == Function::kSoftmax) {
    for (const float most = std::ranges::max(values); float& value : values) value = std::exp(value - most);
    divide(values, std::accumulate(values.begin(), values.end(), 0.0));
  }
}

int choose_dimensions(const PoolingParams& params, const PoolingConfig& config, int width) {
  if (!params.dimensions) return params.task == PoolingTask::kEmbed ? config.dimensions.value_or(width) : width;
  const int asked = *params.dimensions;
  if (params.task == PoolingTask::kClassify) reject("dimensions", "dimensions applies only to embeddings.");
  if (asked < 1 || asked > width) reject("dimensions", "dimensions must be from 1 to {}, got {}.", width, asked);
  const std::vector<int>& allowed = config.allowed_dimensions;
  if (!allowed.empty() && std::ranges::count(allowed, asked) == 0)
    reject("dimensions", "This model was trained for the dimensions {}, not {}.", fmt::join(allowed, ", "), asked);
  return asked;
}

}  // namespace

PoolingRules::PoolingRules(const Request& request, const PoolingConfig& config, int state_width)
    : keeps_tokens(request.pooling->task == PoolingTask::kTokenEmbed),
      second_text(request.pooling->second_text),
      sees_ahead(config.is_encoder),
      width(keeps_tokens       ? state_width
            : config.subtracts ? 2
                               : config.info.width),
      dimensions(choose_dimensions(*request.pooling, config, keeps_tokens ? state_width : config.info.width)),
      subtracts(config.subtracts),
      activation(request.pooling->use_activation.value_or(config.uses_activation) ? config.activation
                                                                                  : Function::kIdentity) {
  const auto size = static_cast<int>(request.prompt.size());
  const int first = request.pooling->first_pooled;
  if (first < 0 || first >= size) reject("prompt", "The input has no token to pool after its prompt.");
  if (keeps_tokens) return;
  begin = config.type == PoolingConfig::Type::kLast ? size - 1 : first;
  end = config.type == PoolingConfig::Type::kFirst ? first + 1 : size;
}

std::vector<float> PoolingRules::finish(std::span<const float> values) const {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return {};
  std::vector<float> finished;
  for (; !values.empty(); values = values.subspan(width)) {
    finished.insert(finished.end(), values.begin(), values.begin() + dimensions);
    if (subtracts) finished.back() = values[1] - values[0];
    activate(activation, std::span(finished).last(dimensions));
  }
  return finished;
}

void check_task(const std::optional<PoolingInfo>& model, std::optional<PoolingTask> task) {
  if (!model && task) {
    reject("model", "This model generates text. To embed with it, serve it with --convert embed.");
  }
  if (!model || task == model->task || (task == PoolingTask::kTokenEmbed && model->task == PoolingTask::kEmbed)) return;
  if (model->task == PoolingTask::kEmbed)
    reject("model", "This is an embedding model. Use /v1/embeddings, /score or /rerank, or in Python embed or score.");
  reject("model",
         "This is a classifier or a reranker. Use /classify, /score or /rerank, or in Python classify or score.");
}

void check_pooled_length(std::int64_t tokens, int context) {
  if (tokens == 0) reject("prompt", "An input cannot be empty.");
  if (tokens <= context) return;
  throw PromptTooLong("prompt",
                      fmt::format("This model's maximum context length is {} tokens. However, an input has {} tokens. "
                                  "Please shorten it, or set truncate_prompt_tokens.",
                                  context, tokens),
                      {tokens, context});
}

}  // namespace outrider
