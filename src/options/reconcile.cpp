#include "options/reconcile.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"

namespace outrider {
namespace {

void replace_synonyms(std::string& value, std::initializer_list<std::string_view> synonyms, std::string_view meaning) {
  if (std::ranges::find(synonyms, value) != synonyms.end()) value = meaning;
}

void reconcile_values(Configuration& config) {
  EngineOptions& engine = config.engine;
  // Mistral publishes both forms side by side.
  replace_synonyms(engine.load_format, {"hf", "mistral", "bitsandbytes"}, "auto");
  replace_synonyms(engine.load_format, {"fastsafetensors", "instanttensor", "runai_streamer"}, "safetensors");
  replace_synonyms(engine.load_format, {"npcache"}, "pt");
  // Every 8-bit cache here has a scale for each token and head.
  replace_synonyms(engine.kv_cache_dtype, {"fp8_per_token_head"}, "fp8");
  replace_synonyms(engine.kv_cache_dtype, {"int8_per_token_head"}, "int8");
  replace_synonyms(config.tokenizer_mode, {"hf", "slow", "mistral"}, "auto");
  if (config.tokenizer_mode != "auto" && !engine.chat_template) engine.chat_template = config.tokenizer_mode;
  replace_synonyms(config.log_level, {"notset"}, "debug");
}

void reconcile_lookup(SpeculationOptions& speculation) {
  if (speculation.model != "[ngram]" && speculation.model != "ngram") return;
  if (speculation.method.empty()) speculation.method = "ngram";
  speculation.model.clear();
}

void lower_limits(Configuration& config) {
  EngineOptions& engine = config.engine;
  if (const std::optional<int> tokens = config.max_num_scheduled_tokens) {
    engine.max_num_batched_tokens = std::min(*tokens, engine.max_num_batched_tokens.value_or(*tokens));
  }
  engine.max_num_seqs = std::min(engine.max_num_seqs, config.max_num_active_seqs.value_or(engine.max_num_seqs));
}

}  // namespace

void reconcile(Configuration& config) {
  reconcile_values(config);
  reconcile_lookup(config.engine.speculation);
  lower_limits(config);
  config.engine.lora.enabled |= !config.server.lora_modules.empty();
  config.server.enable_scale_out |= config.server.return_sampling_mask || config.server.enable_return_routed_experts;
  if (config.server.return_sampling_mask && !config.engine.logprobs_mode.starts_with("processed"))
    fail("--return-sampling-mask needs --logprobs-mode processed_logprobs, so that both tell of one distribution");
  if (config.server.fingerprint_mode == "custom" && config.server.fingerprint_value.empty()) {
    fail("--fingerprint-mode custom needs --fingerprint-value; give one, or choose the mode none");
  }
}

}  // namespace outrider
