#include "speculation/proposers/eagle_head.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/windows.h"
#include "speculation/proposers/column_tokens.h"
#include "speculation/proposers/head_parts.h"

namespace outrider {
namespace {

// The rotation is the head's own: its authors train with a base of 10,000 unless its config says otherwise.
Backbone load_backbone(const Settings& decoder, WeightLoader& loader, const DraftTarget& target, bool first_has_norm,
                       int first_inputs) {
  const LlamaLayerShape shape(decoder);
  const auto rope = std::make_shared<const Rope>(decoder, shape.heads.head_dim, target.max_model_len);
  std::vector<Layer> layers;
  for (int index = 0; index < decoder.size("num_hidden_layers", 1); ++index) {
    const std::string prefix = fmt::format("layers.{}.", index);
    LlamaVariant variant = variant_of(decoder, loader, prefix);
    variant.window = listed_window(decoder, index);
    variant.attention_norm = index > 0 || first_has_norm;
    variant.attention_inputs = index > 0 ? 0 : first_inputs;
    layers.push_back(llama_layer(loader, prefix, shape, rope, variant));
  }
  loader.ignore("rotary_emb.inv_freq");
  return {loader.rank(), std::move(layers), loader.precision().cache_dtype};
}

// Converting a head for vLLM's first engine filled the norms that it lacks with ones, which is not the identity.
bool has_trained_norm(WeightLoader& loader, const std::string& module, int width, bool converted) {
  if (!loader.has(module + ".weight")) return false;
  const std::vector<float> weights = loader.take(module + ".weight", {width}).to_floats();
  return !converted || std::ranges::any_of(weights, [](float weight) { return weight != 1; });
}

std::vector<int> read_taps(const Settings& config, const WeightLoader& loader, const DraftTarget& target) {
  const int layers = target.model.backbone().layers();
  const Settings nested = config.child("eagle_config").value_or(Settings());
  if (!nested.flag("use_aux_hidden_state").value_or(true)) return {};
  std::vector<int> taps = config.integers("eagle_aux_hidden_state_layer_ids");
  if (taps.empty()) taps = nested.integers("eagle_aux_hidden_state_layer_ids");
  if (taps.empty()) taps = {2, layers / 2, layers - 3};
  check_taps(taps, loader, target, "eagle_aux_hidden_state_layer_ids");
  return taps;
}

// Nothing in a head limits its guesses, but the speculators layout suggests a number.
int parallel_guesses(const Settings& config, const BlockRequest& request) {
  constexpr int kUsualGuesses = 5;
  const Json methods = config.child("speculators_config").value_or(Settings()).json().value("proposal_methods", Json());
  const bool suggests = methods.is_array() && !methods.empty() && methods.front().is_object();
  const int suggested =
      suggests ? Settings(methods.front(), config.origin()).size("speculative_tokens", kUsualGuesses) : kUsualGuesses;
  return std::clamp(request.guesses.value_or(suggested), 1, std::max(request.most_guesses, 1));
}

std::optional<EagleHead::Mask> load_mask(const Settings& config, WeightLoader& loader, const DraftTarget& target,
                                         const Linear& embedding, int width) {
  const HostTensor* stored = loader.find("mask_hidden");
  if (stored == nullptr && !target.block.is_required && config.text("speculators_model_type") != "peagle") return {};
  if (stored == nullptr && !loader.is_dummy())
    fail("{} has no mask_hidden, so it is no P-EAGLE head; leave out parallel_drafting", loader.origin());
  std::vector<std::int64_t> shape(stored != nullptr ? std::max<std::size_t>(stored->shape.size(), 1) : 1, 1);
  shape.back() = width;
  return EagleHead::Mask{read_mask_token(config, loader, embedding),
                         upload_vector(loader.device(), loader.take("mask_hidden", shape).to_floats()),
                         parallel_guesses(config, target.block)};
}

}  // namespace

EagleHead load_eagle_head(const Settings& config, WeightLoader& loader, const DraftTarget& target) {
  const Settings decoder = decoder_config(config);
  const LlamaLayerShape shape(decoder);
  const int vocab = target.model.vocab_size();
  check_fits(loader, "hidden size", shape.hidden, target.model.hidden_size());
  check_fits(loader, "vocabulary", decoder.size("vocab_size", vocab), vocab);

  const bool converted = config.text("model_type") == "eagle";
  const auto has_norm = [&](const std::string& module) {
    return config.is_set("layernorms") || has_trained_norm(loader, module, shape.hidden, converted);
  };
  const auto optional_norm = [&](const std::string& module) {
    if (!has_norm(module)) return std::optional<Norm>();
    return std::optional(loader.rms_norm(module, shape.hidden, shape.epsilon));
  };
  const bool bias = loader.has("fc.bias") || config.is_set("bias") || config.is_set("eagle_fc_bias") ||
                    decoder.is_set("eagle_fc_bias") || config.is_set("fusion_bias");
  std::vector<TokenId> tokens = read_token_map(loader, config.size("truncated_vocab_size", vocab), "lm_head", vocab);
  const bool own_head = loader.has("lm_head.weight") || !tokens.empty();
  return {
      .embedding = load_embedding(loader, target, shape.hidden),
      .embedding_norm = optional_norm("embedding_layernorm"),
      .fuse = loader.linear({{"fc", shape.hidden, bias}}, 2 * shape.hidden),
      .backbone = load_backbone(decoder, loader, target, has_norm("layers.0.input_layernorm"), 0),
      .final_norm = optional_norm("norm"),
      .output_is_normalized = true,
      .head = own_head ? load_head(loader, "lm_head", tokens, vocab, shape.hidden) : loader.adopt(target.model.head()),
      .column_tokens = std::move(tokens)};
}

EagleHead load_eagle3_head(const Settings& config, WeightLoader& loader, const DraftTarget& target) {
  const Settings decoder = decoder_config(config);
  const LlamaLayerShape shape(decoder);
  const int vocab = target.model.vocab_size();
  const int source = target.model.hidden_size();
  check_fits(loader, "hidden size", config.size("target_hidden_size", shape.hidden), source);
  check_fits(loader, "vocabulary", decoder.size("vocab_size", vocab), vocab);

  const auto norm = [&](const std::string& module, int width) { return loader.rms_norm(module, width, shape.epsilon); };
  std::vector<int> taps = read_taps(config, loader, target);
  const auto sources = static_cast<int>(taps.size());
  if (sources == 0) check_fits(loader, "hidden size", shape.hidden, source);
  std::vector<Norm> state_norms;
  if (config.is_set("norm_before_fc") || loader.has("input_norm.weight")) {
    state_norms.push_back(norm("input_norm", std::max(sources, 1) * source));
  } else if (config.is_set("fc_norm") || loader.has("fc_norm.0.weight")) {
    for (int index = 0; index < sources; ++index) state_norms.push_back(norm(fmt::format("fc_norm.{}", index), source));
  }
  std::optional<Linear> reduce;
  if (sources > 0) reduce = loader.linear({{"fc", shape.hidden, loader.has("fc.bias")}}, sources * source);

  const Linear embedding = load_embedding(loader, target, shape.hidden);
  auto [head, tokens] = load_draft_head(config, loader, target, shape.hidden);
  return {.taps = std::move(taps),
          .state_norms = std::move(state_norms),
          .reduce = std::move(reduce),
          .embedding = embedding,
          .embedding_norm = norm("layers.0.input_layernorm", shape.hidden),
          .feature_norm = norm("layers.0.hidden_norm", shape.hidden),
          .residual_is_normalized = config.is_set("norm_before_residual"),
          .backbone = load_backbone(decoder, loader, target, false, 2 * shape.hidden),
          .final_norm = norm("norm", shape.hidden),
          .output_is_normalized = config.is_set("norm_output"),
          .head = std::move(head),
          .column_tokens = std::move(tokens),
          .mask = load_mask(config, loader, target, embedding, std::max(sources, 1) * source)};
}

EagleHead load_mtp_head(WeightLoader& loader, const DraftTarget& target) {
  const Settings& config = target.config;
  const Family& family = find_family(config);
  if (family.build_mtp == nullptr) {
    fail(
        "{} has no layer of multi-token prediction; choose another method, or for Gemma 4 name its assistant as "
        "\"model\"",
        family.architecture);
  }
  if (loader.is_dummy() ? config.integer("num_nextn_predict_layers") == 0 : loader.tensors()->empty()) {
    fail(
        "{} was saved without its layer of multi-token prediction; name a checkpoint that has it as \"model\", or "
        "choose another method",
        loader.origin());
  }
  MtpModule module = family.build_mtp(config, loader, target.max_model_len);
  std::vector<int> taps(module.mixer ? module.mixer->streams : 0);
  std::iota(taps.begin(), taps.end(), target.model.backbone().output_tap(0));
  return {.taps = std::move(taps),
          .embedding = loader.adopt(target.model.embedding()),
          .embedding_norm = module.embedding_norm,
          .feature_norm = module.state_norm,
          .fuse = module.projection,
          .backbone = {loader.rank(), std::move(module.layers), loader.precision().cache_dtype},
          .final_norm = module.final_norm,
          .output_is_normalized = !module.mixer,
          .head = loader.adopt(target.model.head()),
          .embedding_projection = module.embedding_projection,
          .mixer = module.mixer};
}

}  // namespace outrider
