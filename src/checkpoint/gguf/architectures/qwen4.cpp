// Qwen3.8-Flash-Next: Qwen3.5's mixture, with an indexer, residual streams and an n-gram embedding.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {

extern const Architecture kQwen35Moe;

namespace {

constexpr std::string_view kQwen4Modules = R"({
  "output_hc_norm": "model.hyper_connection_mixer.hc_norm",
  "output_hc_down": "model.hyper_connection_mixer.input_mix_weight_down",
  "output_hc_up": "model.hyper_connection_mixer.input_mix_weight_up",
  "blk.#.hc_attn_norm": "model.layers.#.attn_hyper_connection.hc_norm",
  "blk.#.hc_attn_down": "model.layers.#.attn_hyper_connection.input_mix_weight_down",
  "blk.#.hc_attn_up": "model.layers.#.attn_hyper_connection.input_mix_weight_up",
  "blk.#.hc_attn_inject": "model.layers.#.attn_hyper_connection.block_inject_weight",
  "blk.#.hc_attn_down_inject": "model.layers.#.attn_hyper_connection.down+inject",
  "blk.#.hc_ffn_norm": "model.layers.#.mlp_hyper_connection.hc_norm",
  "blk.#.hc_ffn_down": "model.layers.#.mlp_hyper_connection.input_mix_weight_down",
  "blk.#.hc_ffn_up": "model.layers.#.mlp_hyper_connection.input_mix_weight_up",
  "blk.#.hc_ffn_inject": "model.layers.#.mlp_hyper_connection.block_inject_weight",
  "blk.#.hc_ffn_down_inject": "model.layers.#.mlp_hyper_connection.down+inject",
  "blk.#.indexer.q_proj": "model.layers.#.self_attn.indexer.index_qk_proj.part_0",
  "blk.#.indexer.k_proj": "model.layers.#.self_attn.indexer.index_qk_proj.part_1",
  "blk.#.indexer.q_norm": "model.layers.#.self_attn.indexer.q_layernorm",
  "blk.#.indexer.k_norm": "model.layers.#.self_attn.indexer.k_layernorm",
  "blk.#.ple_key": "model.layers.#.ple.key_proj",
  "blk.#.ple_value": "model.layers.#.ple.value_proj",
  "blk.#.ple_norm_key": "model.layers.#.ple.norm_key",
  "blk.#.ple_norm_query": "model.layers.#.ple.norm_query",
  "blk.#.ple_norm_conv": "model.layers.#.ple.norm_conv",
  "blk.#.ple_conv1d": "model.layers.#.ple.conv1d"})";
constexpr std::string_view kQwen4Keys = R"({
  "hyper_connection.count": "hc_count", "hyper_connection.low_rank": "hc_lowrank",
  "attention.indexer.head_count": "indexer_n_heads", "attention.indexer.key_length": "indexer_head_dim",
  "attention.indexer.top_k": "indexer_budget", "ple.ngram_size": "ngram_size",
  "ple.heads_per_ngram": "heads_per_ngram", "ple.conv_kernel": "ple_conv_kernel_size"})";

// A file has one table, and so at most one such layer.
std::optional<int> ngram_layer(const ModelFile& file) {
  const std::vector<int> layers = file.keys().integers("ple.layers");
  if (layers.empty()) return {};
  if (layers.size() > 1 || layers.front() < 0 || layers.front() >= file.layers()) file.refuse("ple.layers");
  return layers.front();
}

void describe_ngrams(const Settings& keys, int layer, Json& config) {
  const std::vector<int> sizes = keys.integers("ple.head_vocab_sizes");
  config.update({{"ple_layer_ids", {layer + 1}},
                 {"ple_embed_dim", std::ssize(sizes) * keys.size("embedding_length_per_layer_input")},
                 {"ngram_vocab_size_base", sizes.empty() ? 0 : sizes.front()},
                 {"make_ngram_vocab_size_divisible_by", 1},
                 {"text_eos_token_id", keys.json().value("ple.eos_token_id", Json())}});
}

void describe_qwen4(const ModelFile& file, Json& config) {
  kQwen35Moe.describe(file, config);
  config["output_gate_type"] = "sigmoid";  // No key says so.
  std::vector<int> ratios = file.keys().integers("attention.compress_ratios");
  std::erase(ratios, 0);
  if (ratios.empty() || std::ranges::adjacent_find(ratios, std::not_equal_to()) != ratios.end())
    file.refuse("attention.compress_ratios");
  config["indexer_compress_ratio"] = ratios.front();
  if (const std::optional<int> layer = ngram_layer(file)) describe_ngrams(file.keys(), *layer, config);
}

// The converter puts the hash's constants in keys, as its tensors of one dimension are floats.
void restore_ngrams(const ModelFile& file, const std::string& module, TensorMap& tensors) {
  for (const auto& [key, name] : {std::pair("ple.layer_multipliers", "layer_multipliers"),
                                  {"ple.head_offsets", "ngram_heads_offsets"},
                                  {"ple.head_vocab_sizes", "ngram_heads_vocab_sizes"}}) {
    if (!file.keys().has(key)) continue;
    std::vector<std::int64_t> values;
    for (const Json& value : file.keys().json().at(key)) {
      if (!value.is_number_integer()) file.refuse(key);
      values.push_back(value.get<std::int64_t>());
    }
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    tensors[module + name] =
        HostTensor::from_bytes(key, DType::kInt64, {std::ssize(values)}, {bytes.begin(), bytes.end()});
  }
  // No key says how many rows pad it.
  if (const auto table = tensors.extract("per_layer_token_embd.weight")) {
    const std::vector<int> sizes = file.keys().integers("ple.head_vocab_sizes");
    tensors[module + "ngram_embedding.weight"] =
        rows_of(table.mapped(), 0, std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}));
  }
}

void restore_qwen4(const ModelFile& file, TensorMap& tensors) {
  kQwen35Moe.restore(file, tensors);
  for_each_named(tensors, {".ple.norm_"}, subtract_one);
  split_rows(tensors, "down+inject.weight", {"input_mix_weight_down.weight", "block_inject_weight.weight"},
             file.keys().size("hyper_connection.count"));
  if (const std::optional<int> layer = ngram_layer(file))
    restore_ngrams(file, fmt::format("model.layers.{}.ple.ple_embedding.", *layer), tensors);
}

}  // namespace

extern const Architecture kQwen4Exp{.name = "qwen4exp",
                                    .model_type = "qwen4_exp_text",
                                    .has_experts = true,
                                    .modules = kQwen4Modules,
                                    .keys = kQwen4Keys,
                                    .describe = describe_qwen4,
                                    .restore = restore_qwen4,
                                    .base = &kQwen35Moe};

}  // namespace outrider::gguf
