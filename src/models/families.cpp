#include "models/families.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"

namespace outrider {
namespace {

constexpr int kDefaultWindow = 4096;

constexpr std::string_view kGemma2 = R"({
  "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "sliding_window_pattern": 2,
  "max_position_embeddings": 8192, "num_key_value_heads": 4, "tie_word_embeddings": true})";
// The multimodal checkpoints state only what differs from these.
constexpr std::string_view kGemma3 = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072, "tie_word_embeddings": true,
  "sliding_window_pattern": 6,
  "rope_parameters": {"full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 1e4}}})";
constexpr std::string_view kPhi3 = R"({"rms_norm_eps": 1e-5, "sliding_window": null})";
constexpr std::string_view kMixtral =
    R"({"rms_norm_eps": 1e-5, "sliding_window": null, "rope_parameters": {"rope_theta": 1e6}})";
constexpr std::string_view kGptOss = R"({
  "rms_norm_eps": 1e-5, "sliding_window": 128, "sliding_window_pattern": 2,
  "rope_parameters": {"rope_type": "yarn", "rope_theta": 150000, "factor": 32, "truncate": false,
                      "original_max_position_embeddings": 4096}})";
constexpr std::string_view kDeepseekV2 = R"({
  "scoring_func": "softmax", "topk_method": "greedy", "norm_topk_prob": false, "q_lora_rank": 1536,
  "n_shared_experts": 2})";
constexpr std::string_view kDeepseekV3 = R"({
  "q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1, "n_group": 8, "topk_group": 4,
  "routed_scaling_factor": 2.5})";

constexpr Family kFamilies[] = {
    {"LlamaForCausalLM", "llama", build_llama},
    {"MistralForCausalLM", "mistral", build_mistral, true},
    {"MixtralForCausalLM", "mixtral", build_mixtral, true, kMixtral},
    {"Qwen2ForCausalLM", "qwen2", build_qwen2},
    {"Qwen3ForCausalLM", "qwen3", build_qwen3},
    {"Qwen3MoeForCausalLM", "qwen3_moe", build_qwen3_moe},
    {"Gemma2ForCausalLM", "gemma2", build_gemma2, true, kGemma2},
    {"Gemma3ForCausalLM", "gemma3_text", build_gemma3, true, kGemma3},
    {"Gemma3ForConditionalGeneration", "gemma3", build_gemma3, true, kGemma3},
    {"Phi3ForCausalLM", "phi3", build_phi3, true, kPhi3},
    {"GPT2LMHeadModel", "gpt2", build_gpt2},
    {"GPTNeoXForCausalLM", "gpt_neox", build_gpt_neox},
    {"GptOssForCausalLM", "gpt_oss", build_gpt_oss, true, kGptOss},
    {"DeepseekV2ForCausalLM", "deepseek_v2", build_deepseek, false, kDeepseekV2},
    {"DeepseekV3ForCausalLM", "deepseek_v3", build_deepseek, false, kDeepseekV3, build_deepseek_mtp},
};

const Family* family_of(const Settings& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  for (const Family& family : kFamilies) {
    // The type alone would also let in classifiers and reward models, so it counts only where no class is named.
    if (architectures.empty() && config.text("model_type") == family.model_type) return &family;
    if (std::ranges::find(architectures, family.architecture) != architectures.end()) return &family;
  }
  return nullptr;
}

}  // namespace

const Family& find_family(const Settings& config) {
  if (const Family* family = family_of(config)) return *family;
  std::string supported;
  for (const Family& family : kFamilies)
    supported += (supported.empty() ? "" : ", ") + std::string(family.architecture);
  const std::vector<std::string> architectures = config.texts("architectures");
  fail("the architecture \"{}\" in {} is not supported; choose a model of one of these: {}",
       architectures.empty() ? config.text("model_type").value_or("") : architectures.front(), config.origin(),
       supported);
}

Settings complete_config(const Settings& config) {
  const Family* family = family_of(config);
  if (family == nullptr) return config;
  return Settings::parse(family->defaults, config.origin())
      .patched(config.child("text_config").value_or(Settings()))
      .patched(config);
}

int attention_window(const Settings& config) {
  if (!find_family(config).slides && !config.flag("use_sliding_window").value_or(false)) return 0;
  // A window that is not mentioned has Transformers' default, and one that is null is unlimited.
  if (!config.mentions("sliding_window")) return kDefaultWindow;
  return config.has("sliding_window") ? config.size("sliding_window") : 0;
}

Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len) {
  Model model(loader.device(), find_family(config).build(config, loader, max_model_len));
  // Medusa's whole-model checkpoints keep the draft heads beside the model.
  loader.ignore("medusa_head.");
  loader.check_all_taken();
  return model;
}

}  // namespace outrider
