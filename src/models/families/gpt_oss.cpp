#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/quantized/float4.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/families/mixtures.h"
#include "models/weights/tensor_views.h"
#include "models/windows.h"

namespace outrider {
namespace {

constexpr int kGptOssHeadDim = 64;

// One tensor holds a matrix of every expert, and gates alternate with the values that they gate. Unquantized, each
// matrix is [inputs, outputs].
Mlp plain_expert(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape, int id, int experts) {
  const auto take = [&](const std::string& name, int inputs, int outputs) {
    return WeightSpec::Part{entry_of(loader.take(name, {experts, inputs, outputs}), id),
                            entry_of(loader.take(name + "_bias", {experts, outputs}), id)};
  };
  const WeightSpec::Part both = take(prefix + "gate_up_proj", shape.hidden, 2 * shape.inner);
  const auto half = [&](int first) {
    return WeightSpec::Part{every_second(both.matrix, first), every_second(both.bias.value(), first)};
  };
  return {loader.linear(WeightSpec{.parts = {half(0), half(1)}, .gated = true}, true),
          loader.linear(WeightSpec{.parts = {take(prefix + "down_proj", shape.inner, shape.hidden)}}, true)};
}

Mlp mxfp4_expert(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape, int id, int experts) {
  const auto take = [&](const std::string& name, int inputs, int outputs) {
    if (inputs % kMxfp4.group != 0)
      fail("{} has {} inputs, which MXFP4 cannot hold; restore config.json", name, inputs);
    const int groups = inputs / kMxfp4.group;
    const CodedMatrix codes =
        read_mxfp4(entry_of(loader.take(name + "_blocks", {experts, outputs, groups, kMxfp4.group / 2}), id),
                   entry_of(loader.take(name + "_scales", {experts, outputs, groups}), id));
    return WeightSpec::Part{codes.dequantized(name), entry_of(loader.take(name + "_bias", {experts, outputs}), id),
                            codes};
  };
  const WeightSpec::Part both = take(prefix + "gate_up_proj", shape.hidden, 2 * shape.inner);
  const auto half = [&](int first) {
    std::vector<int> rows = consecutive(0, shape.inner);
    for (int& row : rows) row = 2 * row + first;
    return select_outputs(both, rows);
  };
  return {loader.linear(WeightSpec{.parts = {half(0), half(1)}, .gated = true}),
          loader.linear(WeightSpec{.parts = {take(prefix + "down_proj", shape.inner, shape.hidden)}})};
}

// As GGUF has them.
Mlp separate_expert(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape, int id,
                    int /*experts*/) {
  return gated_mlp(loader, fmt::format("{}{}.", prefix, id), shape.hidden, shape.inner, true);
}

ModelParts build_gpt_oss(const Settings& config, WeightLoader& loader, int max_model_len) {
  if (static_cast<float>(config.number("swiglu_limit").value_or(kSwishLimit)) != kSwishLimit ||
      static_cast<float>(config.number("swiglu_alpha").value_or(kSwishSlope)) != kSwishSlope) {
    fail("{} changes swiglu_limit or swiglu_alpha; only {} and {} are supported", config.origin(), kSwishLimit,
         kSwishSlope);
  }
  LlamaLayerShape shape(config, kGptOssHeadDim);
  shape.activation = Activation::kClampedSwish;
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  const bool bias = config.flag("attention_bias").value_or(true);
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    const int window = layer_window(config, index);
    Attention attention = llama_attention(loader, prefix, shape, rope,
                                          {.query_key_value_bias = bias, .output_bias = bias, .window = window});
    attention.core.sinks =
        upload_vector(loader.device(), loader.take(prefix + "self_attn.sinks", {shape.heads.heads}).to_floats());
    const int count = config.size("num_local_experts");
    Experts experts{shape.mlp_norm(loader, prefix), load_router(config, loader, prefix + "mlp.router", count, true),
                    shape.activation};
    const auto expert = loader.has(prefix + "mlp.experts.down_proj_blocks")     ? mxfp4_expert
                        : loader.has(prefix + "mlp.experts.0.down_proj.weight") ? separate_expert
                                                                                : plain_expert;
    for (int id = 0; id < count; ++id) {
      const Mlp& mlp = experts.mlps.emplace_back(expert(loader, prefix + "mlp.experts.", shape, id, count));
      loader.add_expert(prefix + "mlp.experts", {.interleaved = true}, mlp.up, mlp.down);
    }
    return layer_of(std::move(attention), std::move(experts));
  });
}

constexpr std::string_view kGptOssDefaults = R"({
  "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
  "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 128,
  "rms_norm_eps": 1e-5, "num_local_experts": 128, "num_experts_per_tok": 4, "rope_theta": 150000,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})";

}  // namespace

extern const Family kGptOss{.architecture = "GptOssForCausalLM",
                            .model_type = "gpt_oss",
                            .build = build_gpt_oss,
                            .defaults = kGptOssDefaults,
                            .fixed = Family::kAlternating,
                            .aliases = R"({"num_experts": "num_local_experts"})",
                            .sliding = Family::Sliding::kAllButLast,
                            .reads_layer_types = true};

}  // namespace outrider
