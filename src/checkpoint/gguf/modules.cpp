#include "checkpoint/gguf/modules.h"

#include <algorithm>

#include "base/error.h"

namespace outrider::gguf {
namespace {

constexpr std::int64_t kMostExperts = 4096;

constexpr std::string_view kCommonModules = R"({
  "token_embd": "model.embed_tokens",
  "output_norm": "model.norm",
  "output": "lm_head",
  "blk.#.attn_norm": "model.layers.#.input_layernorm",
  "blk.#.attn_q": "model.layers.#.self_attn.q_proj",
  "blk.#.attn_k": "model.layers.#.self_attn.k_proj",
  "blk.#.attn_v": "model.layers.#.self_attn.v_proj",
  "blk.#.attn_output": "model.layers.#.self_attn.o_proj",
  "blk.#.attn_q_norm": "model.layers.#.self_attn.q_norm",
  "blk.#.attn_k_norm": "model.layers.#.self_attn.k_norm",
  "blk.#.post_attention_norm": "model.layers.#.post_attention_layernorm",
  "blk.#.ffn_norm": "model.layers.#.post_attention_layernorm",
  "blk.#.post_ffw_norm": "model.layers.#.post_feedforward_layernorm",
  "blk.#.ffn_gate": "model.layers.#.mlp.gate_proj",
  "blk.#.ffn_up": "model.layers.#.mlp.up_proj",
  "blk.#.ffn_down": "model.layers.#.mlp.down_proj",
  "blk.#.ffn_gate_inp": "model.layers.#.mlp.gate",
  "blk.#.exp_probs_b.bias": "model.layers.#.mlp.gate.e_score_correction_bias",
  "blk.#.ffn_gate.#": "model.layers.#.mlp.experts.#.gate_proj",
  "blk.#.ffn_up.#": "model.layers.#.mlp.experts.#.up_proj",
  "blk.#.ffn_down.#": "model.layers.#.mlp.experts.#.down_proj",
  "blk.#.nextn.enorm": "model.layers.#.enorm",
  "blk.#.nextn.hnorm": "model.layers.#.hnorm",
  "blk.#.nextn.eh_proj": "model.layers.#.eh_proj",
  "blk.#.nextn.shared_head_norm": "model.layers.#.shared_head.norm",
  "blk.#.ffn_gate_shexp": "model.layers.#.mlp.shared_experts.gate_proj",
  "blk.#.ffn_up_shexp": "model.layers.#.mlp.shared_experts.up_proj",
  "blk.#.ffn_down_shexp": "model.layers.#.mlp.shared_experts.down_proj"})";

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
  std::vector<TensorEntry> tensors;
  for (std::int64_t id = 0; id < stack.shape.front(); ++id) {
    TensorEntry expert = slice(stack, id, 1, "_exps.", fmt::format(".{}.", id));
    if (expert.shape.size() > 1) expert.shape.erase(expert.shape.begin());
    if (const std::int64_t half = expert.shape.front() / 2; has_part(expert, "_gate_up.") && half > 0) {
      tensors.push_back(slice(expert, 0, half, "_gate_up.", "_gate."));
      expert = slice(expert, half, expert.shape.front() - half, "_gate_up.", "_up.");
    }
    tensors.push_back(std::move(expert));
  }
  return tensors;
}

}  // namespace

ModuleNames::ModuleNames(const Architecture& architecture)
    : names_(Settings::parse(kCommonModules, "").patched(architecture.listed(&Architecture::modules))) {}

std::vector<TensorEntry> ModuleNames::take_apart(const TensorEntry& tensor, std::int64_t key_rows) const {
  if (translate(tensor.name) != tensor.name) return {tensor};
  if (has_part(tensor, "_exps.") && tensor.shape.front() <= kMostExperts) return unstack_experts(tensor);
  const std::int64_t query_rows = tensor.shape.front() - 2 * key_rows;
  if (!has_part(tensor, "_qkv.") || query_rows <= 0 || key_rows <= 0) return {tensor};
  return {slice(tensor, 0, query_rows, "_qkv.", "_q."), slice(tensor, query_rows, key_rows, "_qkv.", "_k."),
          slice(tensor, query_rows + key_rows, key_rows, "_qkv.", "_v.")};
}

std::string ModuleNames::translate(const std::string& name) const {
  if (name.find('#') != std::string::npos) return name;
  std::string pattern = name;
  std::vector<std::string> numbers;
  for (std::size_t at = 0; (at = pattern.find('.', at)) != std::string::npos;) {
    const std::size_t end = pattern.find_first_not_of("0123456789", ++at);
    if (end == at || end == std::string::npos) continue;
    numbers.push_back(pattern.substr(at, end - at));
    pattern.replace(at, end - at, "#");
  }
  const std::size_t ending = names_.has(pattern) ? pattern.size() : std::min(pattern.rfind('.'), pattern.size());
  std::optional<std::string> renamed = names_.text(pattern.substr(0, ending));
  if (!renamed || std::ranges::count(*renamed, '#') != std::ssize(numbers)) return name;
  for (const std::string& number : numbers) renamed->replace(renamed->find('#'), 1, number);
  return *renamed + pattern.substr(ending);
}

}  // namespace outrider::gguf
