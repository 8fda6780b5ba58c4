#include "speculation/proposers/head_parts.h"

#include <algorithm>

#include "base/error.h"
#include "speculation/proposers/column_tokens.h"

namespace outrider {

Settings decoder_config(const Settings& config) {
  return config.child("transformer_layer_config").value_or(config.child("model").value_or(config));
}

LlamaVariant variant_of(const Settings& decoder, const WeightLoader& loader, const std::string& prefix) {
  const auto has_any = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return loader.has(prefix + name); });
  };
  return {.query_key_value_bias = decoder.is_set("qkv_bias") ||
                                  has_any({"self_attn.q_proj.bias", "self_attn.k_proj.bias", "self_attn.v_proj.bias"}),
          .output_bias = has_any({"self_attn.o_proj.bias"}),
          .mlp_bias = has_any({"mlp.gate_proj.bias", "mlp.up_proj.bias", "mlp.down_proj.bias"}),
          .head_norms = has_any({"self_attn.q_norm.weight", "self_attn.k_norm.weight"})};
}

Linear load_embedding(WeightLoader& loader, const DraftTarget& target, int hidden) {
  if (hidden == target.model.hidden_size() && !loader.has("embed_tokens.weight"))
    return loader.adopt(target.model.embedding());
  return loader.tokens({"embed_tokens", target.model.vocab_size()}, hidden);
}

DraftHead load_draft_head(const Settings& config, WeightLoader& loader, const DraftTarget& target, int hidden) {
  const int vocab = target.model.vocab_size();
  const int columns = config.size("draft_vocab_size", vocab);
  std::vector<TokenId> tokens;
  if (loader.has("d2t") || (columns != vocab && !loader.is_dummy()))
    tokens = read_column_tokens(loader, "d2t", config.integer("draft_vocab_size"), true, vocab);
  if (loader.has("t2d")) loader.take("t2d", {vocab});  // Only training reads it.
  if (!loader.has("lm_head.weight") && tokens.empty() && columns == vocab && hidden == target.model.hidden_size())
    return {loader.adopt(target.model.head())};
  return {loader.tokens({"lm_head", tokens.empty() ? columns : static_cast<int>(tokens.size())}, hidden), tokens};
}

void check_taps(std::span<const int> taps, const WeightLoader& loader, const DraftTarget& target,
                std::string_view key) {
  const Backbone& backbone = target.model.backbone();
  for (const int tap : taps) {
    if (tap >= 0 && tap <= backbone.output_tap()) continue;
    fail("{} reads layer {} of a model that has {}; choose a head trained for this model, or set {} in its config.json",
         loader.origin(), tap, backbone.layers(), key);
  }
}

TokenId read_mask_token(const Settings& config, const WeightLoader& loader, const Linear& embedding) {
  for (const char* key : {"mask_token_id", "pard_token", "ptd_token_id"}) {
    const std::optional<int> token = config.integer(key);
    if (!token) continue;
    if (*token < 0 || *token >= embedding.outputs())
      fail("the {} of {} is {}, which the model lacks; choose a head trained for this model", key, loader.origin(),
           *token);
    return *token;
  }
  fail("the config.json of {} has no mask_token_id; fetch the head again", loader.origin());
}

}  // namespace outrider
