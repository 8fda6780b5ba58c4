#include "speculation/proposers/dflash_head.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/config.h"
#include "models/families/gemma4.h"
#include "models/windows.h"
#include "speculation/proposers/block_convolution.h"
#include "speculation/proposers/head_parts.h"

namespace outrider {
namespace {

constexpr int kLongestConvolution = 16;

// Three layouts spell the same settings: DFlash's authors nest theirs under `dflash_config`, DSpark's do not, and the
// speculators layout nests the decoder's instead.
class BlockConfig {
 public:
  explicit BlockConfig(const Settings& config)
      : decoder(decoder_config(config)),
        all(decoder.patched(config).patched(config.child("dflash_config").value_or(Settings()))),
        is_speculators_(config.has("speculators_model_type")),
        is_nested_(config.has("dflash_config")) {}

  bool is_gemma() const { return std::ranges::count(all.texts("architectures"), "Gemma4DSparkModel") > 0; }
  bool samples_from_anchor() const { return all.flag("sample_from_anchor").value_or(!is_speculators_ && !is_nested_); }
  const char* taps_key() const { return is_speculators_ ? "aux_hidden_state_layer_ids" : "target_layer_ids"; }

  // The authors number a layer's output. By default they take as many as the head has layers, evenly from the second to
  // the last but two.
  std::vector<int> taps(int target_layers) const {
    std::vector<int> taps = all.integers(taps_key());
    const int count = taps.empty() ? decoder.size("num_hidden_layers") : 0;
    for (int index = 0; index < std::min(count, target_layers); ++index) {
      taps.push_back(count == 1 ? target_layers / 2
                                : static_cast<int>(std::nearbyint(1 + index * (target_layers - 4.0) / (count - 1))));
    }
    for (int& tap : taps) tap = is_speculators_ ? tap : std::min(tap, target_layers) + 1;
    return taps;
  }

  // Only DFlash's authors run the model's own module, which may scale what it looks up.
  float embedding_scale(const Model& target, bool is_shared) const {
    if (is_gemma()) return std::sqrt(static_cast<float>(decoder.size("hidden_size")));
    return static_cast<float>(
        all.positive("input_embedding_scale", is_nested_ && is_shared ? target.embedding_scale() : 1));
  }

  // A window that is not causal reaches back from the block's first row.
  void set_mask(LlamaVariant& variant, int layer, int rows) const {
    const int listed = listed_window(decoder, layer);
    const bool slides = listed > 0 || (all.is_set("use_swa") && !has_listed_window());
    variant.is_causal =
        all.flag("is_causal")
            .value_or(all.flag("causal").value_or(listed > 0 && !all.is_set("sliding_window_non_causal")));
    const int window = !slides                      ? 0
                       : all.has("swa_window_size") ? all.size("swa_window_size")
                                                    : all.size("sliding_window");
    variant.window = window > 0 && !variant.is_causal ? window + rows : window;
  }

  Settings decoder;
  Settings all;

 private:
  bool has_listed_window() const { return std::ranges::count(decoder.texts("layer_types"), "sliding_attention") > 0; }

  bool is_speculators_;
  bool is_nested_;
};

template <typename Kind>
ConvolvedBlock convolved(const Settings& config, WeightLoader& loader, const std::string& module, int hidden,
                         Kind block) {
  const int taps = config.size("conv_kernel_size");
  const int group = config.size("conv_group_size");
  if (taps > kLongestConvolution || hidden % group != 0)
    fail("{} has a conv_kernel_size or conv_group_size that no head can have; restore its config.json",
         loader.origin());
  Norm norm = std::exchange(block.input_norm, {}).value();
  return {loader, module, std::move(norm), std::make_unique<Kind>(std::move(block)), hidden, taps, group};
}

Backbone load_qwen_layers(const BlockConfig& config, WeightLoader& loader, const DraftTarget& target, int rows) {
  const LlamaLayerShape shape(config.decoder);
  const auto rope = std::make_shared<const Rope>(config.decoder, shape.heads.head_dim, target.max_model_len);
  std::vector<Layer> layers;
  for (int index = 0; index < config.decoder.size("num_hidden_layers"); ++index) {
    const std::string prefix = fmt::format("layers.{}.", index);
    LlamaVariant variant = variant_of(config.decoder, loader, prefix);
    config.set_mask(variant, index, rows);
    Attention attention = llama_attention(loader, prefix, shape, rope, variant);
    attention.interleaved = !config.all.flag("is_neox_style").value_or(true);
    FeedForward mlp = llama_mlp(loader, prefix, shape, variant.mlp_bias);
    layers.push_back(
        config.all.has("conv_kernel_size")
            ? layer_of(convolved(config.all, loader, prefix + "attention_conv", shape.hidden, std::move(attention)),
                       convolved(config.all, loader, prefix + "mlp_conv", shape.hidden, std::move(mlp)))
            : layer_of(std::move(attention), std::move(mlp)));
  }
  return {loader.rank(), std::move(layers), loader.precision().cache_dtype};
}

}  // namespace

DflashHead load_dflash_head(const Settings& stored, WeightLoader& loader, const DraftTarget& target) {
  const BlockConfig config(stored);
  const Model& model = target.model;
  const int hidden = config.decoder.size("hidden_size");
  const auto epsilon = static_cast<float>(config.decoder.number("rms_norm_eps").value_or(1e-6));
  check_fits(loader, "hidden size", config.all.size("target_hidden_size", hidden), model.hidden_size());
  check_fits(loader, "vocabulary", config.decoder.size("vocab_size", model.vocab_size()), model.vocab_size());
  std::vector<int> taps = config.taps(model.backbone().layers());
  check_taps(taps, loader, target, config.taps_key());

  // As in vLLM, a block is no longer than the draft that is asked for.
  const int first_guess = config.samples_from_anchor() ? 0 : 1;
  const int rows = std::min({config.all.size("block_size"), target.block.most_guesses + first_guess, kMostLogitRows});
  if (rows <= first_guess) fail("{} has a block_size of {}, which leaves nothing to guess", loader.origin(), rows);
  const Linear reduce = loader.linear({{"fc", hidden}}, static_cast<int>(taps.size()) * model.hidden_size());
  const Linear embedding = load_embedding(loader, target, hidden);
  auto [head, tokens] = load_draft_head(config.all, loader, target, hidden);
  // The selector multiplies the logits after the cap, and its authors before it.
  const double cap = read_cap(config.all, "final_logit_softcapping") / config.all.positive("output_multiplier", 1);
  loader.ignore("rotary_emb.");
  loader.ignore("verifier_");  // Only training reads these.
  return {.taps = std::move(taps),
          .reduce = reduce,
          .context_norm = loader.rms_norm("hidden_norm", hidden, epsilon),
          .embedding = embedding,
          .embedding_scale = config.embedding_scale(model, !loader.has("embed_tokens.weight")),
          .mask_token = read_mask_token(config.all, loader, embedding),
          .rows = rows,
          .first_guess = first_guess,
          .backbone = config.is_gemma() ? gemma4_draft_layers(config.decoder, loader, "", target.max_model_len, nullptr)
                                        : load_qwen_layers(config, loader, target, rows),
          .final_norm = loader.rms_norm("norm", hidden, epsilon),
          .head = head.with_cap(static_cast<float>(cap)),
          .column_tokens = std::move(tokens),
          .processor = load_block_processor(config.all, loader, head, model.vocab_size())};
}

}  // namespace outrider
