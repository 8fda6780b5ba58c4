#include <nlohmann/json.hpp>

#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kGemmaModules = R"({"blk.#.ffn_norm": "model.layers.#.pre_feedforward_layernorm"})";
constexpr std::string_view kGemmaKeys = R"({
  "attention.sliding_window": "sliding_window", "attn_logit_softcapping": "attn_logit_softcapping",
  "final_logit_softcapping": "final_logit_softcapping", "rope.freq_base_swa": "rope_local_base_freq"})";

// No file says how scores are scaled. Only the 27B models, known by their depth, do not use the head's width.
void describe_gemma(const ModelFile& file, int layers_of_27b, Json& config) {
  const Settings& keys = file.keys();
  const int share = keys.size("embedding_length") / keys.size("attention.head_count");
  config["query_pre_attn_scalar"] = keys.size("block_count") == layers_of_27b ? share : file.head_dim();
  if (keys.has("attention.sliding_window_pattern")) config["layer_types"] = file.sliding_layer_types();
}

void describe_gemma2(const ModelFile& file, Json& config) {
  if (file.keys().positive("rope.freq_base_swa", file.rope_base()) != file.rope_base())
    file.refuse("rope.freq_base_swa");
  describe_gemma(file, 46, config);
}

void describe_gemma3(const ModelFile& file, Json& config) {
  describe_gemma(file, 62, config);
  if (file.keys().has("attention.sliding_window")) return;
  config.erase("layer_types");
  config["sliding_window_pattern"] = 1;
}

void restore_gemma(const ModelFile& /*file*/, TensorMap& tensors) {
  for_each_named(tensors, {"norm.weight"}, subtract_one);
}

}  // namespace

extern const Architecture kGemma2{.name = "gemma2",
                                  .model_type = "gemma2",
                                  .modules = kGemmaModules,
                                  .keys = kGemmaKeys,
                                  .describe = describe_gemma2,
                                  .restore = restore_gemma};
extern const Architecture kGemma3{.name = "gemma3",
                                  .model_type = "gemma3_text",
                                  .modules = kGemmaModules,
                                  .keys = kGemmaKeys,
                                  .describe = describe_gemma3,
                                  .restore = restore_gemma};

}  // namespace outrider::gguf
