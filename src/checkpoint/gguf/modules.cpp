#include "checkpoint/gguf/modules.h"

#include <algorithm>

#include "base/error.h"

namespace outrider::gguf {
namespace {

constexpr std::int64_t kMostExperts = 4096;

struct Architecture {
  std::string_view name;
  bool has_experts;
  std::string_view model_type;
};

// Mistral's models are stored as llama.
constexpr Architecture kArchitectures[] = {{"llama", false, "llama"},        {"llama", true, "mixtral"},
                                           {"qwen2", false, "qwen2"},        {"qwen3", false, "qwen3"},
                                           {"qwen3moe", true, "qwen3_moe"},  {"gemma2", false, "gemma2"},
                                           {"gemma3", false, "gemma3_text"}, {"phi3", false, "phi3"},
                                           {"gptneox", false, "gpt_neox"},   {"gpt2", false, "gpt2"}};

// In both names, # stands for a layer's number and then an expert's.
struct Renaming {
  std::string_view own;
  std::string_view theirs;
  std::string_view family;  // How the model types that it is for begin.
};

// The first that fits is used.
constexpr Renaming kModules[] = {{"token_embd", "transformer.wte", "gpt2"},
                                 {"position_embd", "transformer.wpe", "gpt2"},
                                 {"output_norm", "transformer.ln_f", "gpt2"},
                                 {"blk.#.attn_norm", "transformer.h.#.ln_1", "gpt2"},
                                 {"blk.#.attn_qkv", "transformer.h.#.attn.c_attn", "gpt2"},
                                 {"blk.#.attn_output", "transformer.h.#.attn.c_proj", "gpt2"},
                                 {"blk.#.ffn_norm", "transformer.h.#.ln_2", "gpt2"},
                                 {"blk.#.ffn_up", "transformer.h.#.mlp.c_fc", "gpt2"},
                                 {"blk.#.ffn_down", "transformer.h.#.mlp.c_proj", "gpt2"},

                                 {"token_embd", "gpt_neox.embed_in", "gpt_neox"},
                                 {"output_norm", "gpt_neox.final_layer_norm", "gpt_neox"},
                                 {"output", "embed_out", "gpt_neox"},
                                 {"blk.#.attn_norm", "gpt_neox.layers.#.input_layernorm", "gpt_neox"},
                                 {"blk.#.attn_qkv", "gpt_neox.layers.#.attention.query_key_value", "gpt_neox"},
                                 {"blk.#.attn_output", "gpt_neox.layers.#.attention.dense", "gpt_neox"},
                                 {"blk.#.ffn_norm", "gpt_neox.layers.#.post_attention_layernorm", "gpt_neox"},
                                 {"blk.#.ffn_up", "gpt_neox.layers.#.mlp.dense_h_to_4h", "gpt_neox"},
                                 {"blk.#.ffn_down", "gpt_neox.layers.#.mlp.dense_4h_to_h", "gpt_neox"},

                                 {"blk.#.ffn_gate_inp", "model.layers.#.block_sparse_moe.gate", "mixtral"},
                                 {"blk.#.ffn_gate.#", "model.layers.#.block_sparse_moe.experts.#.w1", "mixtral"},
                                 {"blk.#.ffn_up.#", "model.layers.#.block_sparse_moe.experts.#.w3", "mixtral"},
                                 {"blk.#.ffn_down.#", "model.layers.#.block_sparse_moe.experts.#.w2", "mixtral"},
                                 {"blk.#.ffn_norm", "model.layers.#.pre_feedforward_layernorm", "gemma"},
                                 {"blk.#.ffn_up", "model.layers.#.mlp.gate_up_proj", "phi3"},

                                 {"token_embd", "model.embed_tokens"},
                                 {"output_norm", "model.norm"},
                                 {"output", "lm_head"},
                                 {"blk.#.attn_norm", "model.layers.#.input_layernorm"},
                                 {"blk.#.attn_q", "model.layers.#.self_attn.q_proj"},
                                 {"blk.#.attn_k", "model.layers.#.self_attn.k_proj"},
                                 {"blk.#.attn_v", "model.layers.#.self_attn.v_proj"},
                                 {"blk.#.attn_qkv", "model.layers.#.self_attn.qkv_proj"},
                                 {"blk.#.attn_output", "model.layers.#.self_attn.o_proj"},
                                 {"blk.#.attn_q_norm", "model.layers.#.self_attn.q_norm"},
                                 {"blk.#.attn_k_norm", "model.layers.#.self_attn.k_norm"},
                                 {"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"},
                                 {"blk.#.ffn_norm", "model.layers.#.post_attention_layernorm"},
                                 {"blk.#.post_ffw_norm", "model.layers.#.post_feedforward_layernorm"},
                                 {"blk.#.ffn_gate", "model.layers.#.mlp.gate_proj"},
                                 {"blk.#.ffn_up", "model.layers.#.mlp.up_proj"},
                                 {"blk.#.ffn_down", "model.layers.#.mlp.down_proj"},
                                 {"blk.#.ffn_gate_inp", "model.layers.#.mlp.gate"},
                                 {"blk.#.ffn_gate.#", "model.layers.#.mlp.experts.#.gate_proj"},
                                 {"blk.#.ffn_up.#", "model.layers.#.mlp.experts.#.up_proj"},
                                 {"blk.#.ffn_down.#", "model.layers.#.mlp.experts.#.down_proj"}};

bool has_part(const TensorEntry& tensor, std::string_view part) { return tensor.name.find(part) != std::string::npos; }

// Along the outermost axis, and with the `part` of its name replaced.
TensorEntry slice(TensorEntry tensor, std::int64_t first, std::int64_t count, std::string_view part,
                  std::string_view replacement) {
  const std::uint64_t stride = tensor.bytes / tensor.shape.front();
  tensor.name.replace(tensor.name.find(part), part.size(), replacement);
  tensor.shape.front() = count;
  tensor.offset += first * stride;
  tensor.bytes = count * stride;
  return tensor;
}

// Under the names that they had before experts were stacked, which older files still use.
std::vector<TensorEntry> unstack_experts(const TensorEntry& stack) {
  std::vector<TensorEntry> matrices;
  for (std::int64_t id = 0; id < stack.shape.front(); ++id) {
    TensorEntry& expert = matrices.emplace_back(slice(stack, id, 1, "_exps.", fmt::format(".{}.", id)));
    expert.shape.erase(expert.shape.begin());
  }
  return matrices;
}

}  // namespace

std::string_view check_architecture(const Header& header) {
  const Settings& metadata = header.metadata;
  if (const std::string kind = metadata.text("general.type").value_or("model"); kind != "model")
    fail("{} is a GGUF file of the kind \"{}\"; name a whole model", metadata.origin(), kind);
  const std::string name = metadata.text("general.architecture").value_or("");
  const bool has_experts = metadata.integer(name + ".expert_count").value_or(0) > 0;
  std::string supported;
  for (const Architecture& known : kArchitectures) {
    if (known.name == name && known.has_experts == has_experts) return known.model_type;
    if (!supported.ends_with(known.name)) supported += (supported.empty() ? "" : ", ") + std::string(known.name);
  }
  fail("the GGUF architecture \"{}\"{} of {} is not supported; choose a safetensors release, or one of {}", name,
       has_experts ? " with experts" : "", metadata.origin(), supported);
}

std::vector<TensorEntry> take_apart(const TensorEntry& tensor, std::string_view model_type, std::int64_t key_rows) {
  if (has_part(tensor, "_exps.") && tensor.shape.size() == 3 && tensor.shape.front() <= kMostExperts)
    return unstack_experts(tensor);
  const bool stays_fused = model_type == "phi3" || model_type == "gpt_neox" || model_type == "gpt2";
  const std::int64_t query_rows = tensor.shape.front() - 2 * key_rows;
  if (!has_part(tensor, "_qkv.") || stays_fused || query_rows <= 0 || key_rows <= 0) return {tensor};
  return {slice(tensor, 0, query_rows, "_qkv.", "_q."), slice(tensor, query_rows, key_rows, "_qkv.", "_k."),
          slice(tensor, query_rows + key_rows, key_rows, "_qkv.", "_v.")};
}

std::string transformers_name(const std::string& name, std::string_view model_type) {
  constexpr const char* kDigits = "0123456789";
  const std::size_t ending = std::min(name.rfind('.'), name.size());
  std::string pattern = name.substr(0, ending);
  std::vector<std::string> numbers;
  for (std::size_t at = 0; (at = pattern.find_first_of(kDigits, at)) != std::string::npos;) {
    numbers.push_back(pattern.substr(at, pattern.find_first_not_of(kDigits, at) - at));
    pattern.replace(at, numbers.back().size(), "#");
  }
  const auto* found = std::ranges::find_if(
      kModules, [&](const Renaming& module) { return module.own == pattern && model_type.starts_with(module.family); });
  if (found == std::end(kModules)) return name;
  std::string renamed(found->theirs);
  for (const std::string& number : numbers) renamed.replace(renamed.find('#'), 1, number);
  return renamed + name.substr(ending);
}

}  // namespace outrider::gguf
