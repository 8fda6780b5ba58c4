// The hybrids of Gated DeltaNet: Qwen3.5 and its successors, and Qwen3-Next, which is read as one of them.
#include <fmt/core.h>

#include <array>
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
  "blk.#.ssm_ba": "model.layers.#.linear_attn.in_proj_ba",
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

void restore_delta_nets(TensorMap& tensors) {
  for_each_named(tensors, {"layernorm.", "_norm.", "model.norm."}, subtract_one);
  for_each_named(tensors, {".A_log"}, restore_decay);
  for_each_named(tensors, {".conv1d.weight"}, restore_convolution);
  for_each_named(tensors, {".shared_expert_gate."}, [](CheckpointTensor& gate) {
    if (gate.shape.size() == 1) gate.shape = {1, gate.elements()};
  });
}

// Later converters store two projections as one, whose `last` rows are the second's.
void split_projections(const ModelFile& file, TensorMap& tensors, std::string_view stored,
                       std::array<std::string_view, 2> parts, std::int64_t last) {
  for (int layer = 0; layer < file.layers(); ++layer) {
    const auto both = tensors.extract(fmt::format("blk.{}.{}.weight", layer, stored));
    if (!both) continue;
    const std::int64_t first = both.mapped().shape.front() - last;
    if (first <= 0) file.refuse("ssm.inner_size");
    const auto name = [&](int part) {
      return fmt::format("model.layers.{}.linear_attn.in_proj_{}.weight", layer, parts[part]);
    };
    tensors[name(0)] = selected_rows(both.mapped(), first, [](std::int64_t row) { return row; });
    tensors[name(1)] = selected_rows(both.mapped(), last, [=](std::int64_t row) { return first + row; });
  }
}

// Transformers keeps together the value heads that share a key head. The converter deals them out in turn.
void restore_qwen3_5(const ModelFile& file, TensorMap& tensors) {
  restore_delta_nets(tensors);
  const DeltaNetHeads heads(file);
  split_projections(file, tensors, "attn_qkv_gate", {"qkv", "z"}, heads.value_width);
  split_projections(file, tensors, "ssm_beta_alpha", {"b", "a"}, heads.values);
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
  regroup({".in_proj_qkv.", ".in_proj_z.", ".conv1d."}, heads.value_width);
  regroup({".in_proj_a.", ".in_proj_b.", ".A_log", ".dt_bias"}, heads.values);
  for_each_named(tensors, {".out_proj.weight"}, [&](CheckpointTensor& tensor) {
    reorder_columns(tensor, stored_place(tensor.shape.back(), heads.value_width));
  });
}

// One matrix is still as Qwen3-Next has it: for each key head, the rows of b and then those of a.
void restore_qwen3_next(const ModelFile& file, TensorMap& tensors) {
  restore_delta_nets(tensors);
  const DeltaNetHeads heads(file);
  const std::int64_t sharing = heads.values / heads.keys;
  for (int layer = 0; layer < file.layers(); ++layer) {
    const std::string module = fmt::format("model.layers.{}.linear_attn.in_proj_", layer);
    const auto both = tensors.extract(module + "ba.weight");
    if (!both || both.mapped().shape.front() != 2 * heads.values) continue;
    for (const auto& [ending, first] : {std::pair("b.weight", std::int64_t{0}), {"a.weight", sharing}}) {
      tensors[module + ending] = selected_rows(both.mapped(), heads.values, [=, first = first](std::int64_t row) {
        return row / sharing * 2 * sharing + first + row % sharing;
      });
    }
  }
}

constexpr Architecture delta_nets(std::string_view name, bool has_experts, Architecture::Restore* restore) {
  return {.name = name,
          .model_type = has_experts ? "qwen3_5_moe_text" : "qwen3_5_text",
          .has_experts = has_experts,
          .modules = kDeltaNetModules,
          .keys = kDeltaNetKeys,
          .describe = describe_delta_nets,
          .restore = restore};
}

}  // namespace

extern const Architecture kQwen35 = delta_nets("qwen35", false, restore_qwen3_5);
extern const Architecture kQwen35Moe = delta_nets("qwen35moe", true, restore_qwen3_5);
extern const Architecture kQwen3Next = delta_nets("qwen3next", true, restore_qwen3_next);

}  // namespace outrider::gguf
