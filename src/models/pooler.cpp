#include "models/pooler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/config.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

Linear logits_of(const std::vector<TokenId>& tokens, const Settings& config, const Linear& embedding,
                 WeightLoader& loader) {
  if (std::ranges::any_of(tokens, [&](TokenId token) { return token < 0 || token >= embedding.outputs(); }))
    fail("{} is scored by a token that its vocabulary lacks; restore its files", loader.origin());
  const bool is_tied = config.flag("tie_word_embeddings").value_or(false) && !loader.has("lm_head.weight");
  const WeightSpec::Part head = is_tied
                                    ? embedding.stored().parts.front()
                                    : loader.take_matrix("lm_head.weight", {embedding.outputs(), embedding.inputs()});
  return loader.linear(WeightSpec{.parts = {{select_rows(head.matrix, tokens)}}})
      .with_cap(read_cap(config, "final_logit_softcapping"));
}

}  // namespace

Pooler::Pooler(Device& device, int inputs, std::vector<Layer> layers) : inputs_(inputs), layers_(std::move(layers)) {
  for (const Layer& layer : layers_) {
    layer.linear.keep_float32();
    layer.linear.split({Split::Kind::kReplicated});
    results_.emplace_back(device);
  }
}

void Pooler::plan_buffers(BufferPlan& plan, int rows) {
  for (std::size_t i = 0; i < layers_.size(); ++i) plan.add_activations(results_[i], rows, layers_[i].linear.outputs());
}

Rows Pooler::forward(Rows pooled, std::span<const AdaptedRows> adapted) {
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const auto& [linear, activation, norm] = layers_[i];
    const Rows output = results_[i].rows(pooled.count, linear.outputs());
    linear.apply({.input = std::exchange(pooled, output),
                  .norm = address_of(norm),
                  .activation = activation,
                  .output = output,
                  .adapted = adapted});
  }
  return pooled;
}

Pooler declare_pooler(const PoolerSpec& spec, BuildClassifier* build_classifier, const Settings& config,
                      const Linear& embedding, WeightLoader& loader) {
  const int hidden = embedding.inputs();
  std::vector<Pooler::Layer> layers;
  if (!spec.tokens.empty()) {
    layers.push_back({logits_of(spec.tokens, config, embedding, loader)});
  } else if (spec.labels > 0 && build_classifier != nullptr) {
    layers = build_classifier(config, loader, spec.labels);
  } else if (spec.labels > 0) {
    layers.push_back({loader.linear({{"score", spec.labels, loader.has("score.bias")}}, hidden)});
  } else {
    // A classifier may be served for its embeddings.
    for (const char* module : {"score.", "classifier.", "pooler.dense.", "head."}) loader.ignore(module);
  }
  for (const PoolerSpec::Dense& dense : spec.dense) {
    const int inputs = layers.empty() ? hidden : layers.back().linear.outputs();
    const Linear linear = loader.linear({{dense.folder + ".linear", dense.outputs, dense.has_bias}}, inputs);
    layers.push_back({linear.with_cap(dense.has_tanh ? 1 : 0)});
  }
  return {loader.device(), hidden, std::move(layers)};
}

void add_dense_tensors(const PoolerSpec& spec, const std::filesystem::path& folder, TensorMap& tensors) {
  for (const PoolerSpec::Dense& dense : spec.dense) {
    for (auto& [name, tensor] : open_weights(folder / dense.folder, WeightFormat::kAuto))
      tensors.emplace(dense.folder + '.' + name, std::move(tensor));
  }
}

}  // namespace outrider
