// The hybrids of Gated DeltaNet: Qwen3-Next, and Qwen3.5 and its successors.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kDeltaNetModules = R"({
  "blk.#.attn_qkv": "model.layers.#.linear_attn.in_proj_qkv",
  "blk.#.attn_gate": "model.layers.#.linear_attn.in_proj_z",
  "blk.#.ssm_alpha": "model.layers.#.linear_attn.in_proj_a",
  "blk.#.ssm_beta": "model.layers.#.linear_attn.in_proj_b",
  "blk.#.attn_qkv_gate": "model.layers.#.linear_attn.in_proj_qkv+z",
  "blk.#.ssm_beta_alpha": "model.layers.#.linear_attn.in_proj_b+a",
  "blk.#.ssm_a": "model.layers.#.linear_attn.A_log",
  "blk.#.ssm_dt.bias": "model.layers.#.linear_attn.dt_bias",
  "blk.#.ssm_conv1d": "model.layers.#.linear_attn.conv1d",
  "blk.#.ssm_norm": "model.layers.#.linear_attn.norm",
  "blk.#.ssm_out": "model.layers.#.linear_attn.out_proj",
  "blk.#.ffn_gate_inp_shexp": "model.layers.#.mlp.shared_expert_gate",
  "blk.#.ffn_gate_shexp": "model.layers.#.mlp.shared_expert.gate_proj",
  "blk.#.ffn_up_shexp": "model.layers.#.mlp.shared_expert.up_proj",
  "blk.#.ffn_down_shexp": "model.layers.#.mlp.shared_expert.down_proj"})";
constexpr std::string_view kDeltaNetKeys = R"({
  "ssm.conv_kernel": "linear_conv_kernel_dim", "ssm.state_size": "linear_key_head_dim",
  "ssm.group_count": "linear_num_key_heads", "ssm.time_step_rank": "linear_num_value_heads",
  "expert_count": "num_experts", "expert_feed_forward_length": "moe_intermediate_size",
  "expert_shared_feed_forward_length": "shared_expert_intermediate_size", "rope.dimension_count": null})";

struct DeltaNetHeads {
  explicit DeltaNetHeads(const ModelFile& file)
      : keys(file.keys().size("ssm.group_count")),
        values(file.keys().size("ssm.time_step_rank")),
        value_width(file.keys().size("ssm.inner_size")) {
    if (values % keys != 0 || value_width % values != 0) file.refuse("ssm.time_step_rank");
  }

  std::int64_t keys;
  std::int64_t values;
  std::int64_t value_width;
};

void describe_delta_nets(const ModelFile& file, Json& config) {
  const DeltaNetHeads heads(file);
  config["linear_value_head_dim"] = heads.value_width / heads.values;
  config["partial_rotary_factor"] = file.rotary_share();
  config["layer_types"] = file.layer_types({{"ssm_a", "linear_attention"}}, "full_attention");
}

// The converter gives it DeepSeek's names.
void restore_mtp(const ModelFile& file, TensorMap& tensors) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {{"enorm.", "mtp.pre_fc_norm_embedding."},
                                                                      {"hnorm.", "mtp.pre_fc_norm_hidden."},
                                                                      {"eh_proj.", "mtp.fc."},
                                                                      {"shared_head.norm.", "mtp.norm."},
                                                                      {"", "mtp.layers.0."}};
  for (const auto& [stored, own] : kNames) {
    const std::string prefix = fmt::format("model.layers.{}.{}", file.layers(), stored);
    for (auto next = tensors.lower_bound(prefix); next != tensors.end() && next->first.starts_with(prefix);) {
      auto entry = tensors.extract(next++);
      entry.key().replace(0, prefix.size(), own);
      tensors.insert(std::move(entry));
    }
  }
}

void restore_delta_nets(const ModelFile& file, TensorMap& tensors) {
  restore_mtp(file, tensors);
  for_each_named(tensors, {"layernorm.", "_norm.", "model.norm.", "mtp.pre_fc_norm_", "mtp.norm."}, subtract_one);
  for_each_named(tensors, {".A_log"}, restore_decay);
  for_each_named(tensors, {".conv1d.weight"}, restore_convolution);
  for_each_named(tensors, {".shared_expert_gate."}, [](CheckpointTensor& gate) {
    if (gate.shape.size() == 1) gate.shape = {1, gate.elements()};
  });
}

// Transformers keeps together the value heads that share a key head. The converter deals them out in turn.
void restore_qwen3_5(const ModelFile& file, TensorMap& tensors) {
  restore_delta_nets(file, tensors);
  const DeltaNetHeads heads(file);
  split_rows(tensors, "qkv+z.weight", {"qkv.weight", "z.weight"}, heads.value_width);
  split_rows(tensors, "b+a.weight", {"b.weight", "a.weight"}, heads.values);
  // For a tensor that ends with `count` entries of value heads.
  const auto stored_place = [=](std::int64_t size, std::int64_t count) {
    return
        [=, first = size - count, width = count / heads.values, sharing = heads.values / heads.keys](std::int64_t at) {
          if (at < first || first < 0) return at;
          const std::int64_t head = (at - first) / width;
          return first + (head % sharing * heads.keys + head / sharing) * width + (at - first) % width;
        };
  };
  const auto regroup = [&](std::initializer_list<std::string_view> parts, std::int64_t count) {
    for_each_named(tensors, parts, [&](CheckpointTensor& tensor) {
      reorder_rows(tensor, 1, stored_place(tensor.shape.front(), count));
    });
  };
  if (heads.keys == heads.values) return;
  regroup({".in_proj_qkv.", ".in_proj_z.", ".linear_attn.conv1d."}, heads.value_width);
  regroup({".in_proj_a.", ".in_proj_b.", ".A_log", ".dt_bias"}, heads.values);
  for_each_named(tensors, {".out_proj.weight"}, [&](CheckpointTensor& tensor) {
    reorder_columns(tensor, stored_place(tensor.shape.back(), heads.value_width));
  });
}

constexpr Architecture delta_nets(std::string_view name, bool has_experts) {
  return {.name = name,
          .model_type = has_experts ? "qwen3_5_moe_text" : "qwen3_5_text",
          .has_experts = has_experts,
          .modules = kDeltaNetModules,
          .keys = kDeltaNetKeys,
          .describe = describe_delta_nets,
          .restore = restore_qwen3_5,
          .has_mtp = true};
}

}  // namespace

extern const Architecture kQwen35 = delta_nets("qwen35", false);
extern constexpr Architecture kQwen35Moe = delta_nets("qwen35moe", true);
// Its first files have the one projection as Transformers does.
extern const Architecture kQwen3Next{.name = "qwen3next",
                                     .model_type = "qwen3_next",
                                     .has_experts = true,
                                     .modules = R"({
  "blk.#.ssm_in": "model.layers.#.linear_attn.in_proj_qkvz",
  "blk.#.attn_qkv": "model.layers.#.linear_attn.in_proj_qkvz.part_0",
  "blk.#.attn_gate": "model.layers.#.linear_attn.in_proj_qkvz.part_1",
  "blk.#.ssm_ba": "model.layers.#.linear_attn.in_proj_ba"})",
                                     .describe = describe_delta_nets,
                                     .restore = restore_delta_nets,
                                     .base = &kQwen35Moe,
                                     .has_mtp = true};

}  // namespace outrider::gguf
