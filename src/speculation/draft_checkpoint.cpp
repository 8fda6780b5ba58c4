#include "speculation/draft_checkpoint.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>
#include <utility>

#include "base/error.h"
#include "models/mtp_module.h"
#include "text/load_tokenizer.h"

namespace outrider {
namespace {

struct Renaming {
  std::string_view prefix;
  std::string_view replacement;
};

// Each applies in turn.
constexpr Renaming kMlpNames[] = {{"speculator.", ""}};
constexpr Renaming kMedusaNames[] = {{"medusa_heads.", ""}, {"medusa_head.", ""}};
constexpr Renaming kEagleNames[] = {{"model.", ""},
                                    {"model.", ""},
                                    {"midlayer.", "layers.0."},
                                    {"transformer.", "layers.0."},
                                    {"fusion_fc.", "fc."},
                                    {"pre_lm_head_layernorm.", "norm."}};
constexpr Renaming kBlockNames[] = {
    {"model.", ""}, {"midlayer.", "layers.0."}, {"encoder.output_norm_enc.", "hidden_norm."}, {"encoder.fc.", "fc."}};

bool has_tensor_ending(const DraftCheckpoint& checkpoint, std::string_view ending) {
  return checkpoint.tensors && std::ranges::any_of(*checkpoint.tensors, [&](const auto& entry) {
           const std::string& name = entry.first;
           return name == ending || (name.ends_with(ending) && name[name.size() - ending.size() - 1] == '.');
         });
}

// An EAGLE head's config is that of a one-layer model, but it has no norm before that layer or after it.
bool has_bare_layer(const DraftCheckpoint& checkpoint) {
  return has_tensor_ending(checkpoint, "layers.0.post_attention_layernorm.weight") &&
         !has_tensor_ending(checkpoint, "layers.0.input_layernorm.weight") &&
         !has_tensor_ending(checkpoint, "norm.weight");
}

void rename(DraftCheckpoint& checkpoint, std::span<const Renaming> renamings) {
  TensorMap renamed;
  for (auto& [stored_name, tensor] : *checkpoint.tensors) {
    std::string name = stored_name;
    for (const auto& [prefix, replacement] : renamings) {
      if (name.starts_with(prefix)) name.replace(0, prefix.size(), replacement);
    }
    if (!renamed.try_emplace(name, std::move(tensor)).second) {
      fail("{} holds {} twice, under different names; keep one weight file in the folder", checkpoint.name, name);
    }
  }
  checkpoint.tensors = std::move(renamed);
}

// Whether the checkpoint can stand as a draft model, whatever module of multi-token prediction it has besides.
bool is_whole_model(const TensorMap& tensors) {
  const auto is_first_layers = [](const std::string& name) {
    return name.find("layers.0.") != std::string::npos && name.find("mtp.") == std::string::npos;
  };
  const auto is_modules = [&](const std::string& name) {
    return is_first_layers(name) && name.ends_with("eh_proj.weight");
  };
  return std::ranges::any_of(tensors | std::views::keys, is_first_layers) &&
         std::ranges::none_of(tensors | std::views::keys, is_modules);
}

bool has_same_shape(const Settings& first, const Settings& second) {
  const auto shape = [](const Settings& config) {
    const Settings text = config.child("text_config").value_or(config);
    return std::array{text.integer("hidden_size"), text.integer("num_hidden_layers")};
  };
  return shape(first) == shape(second);
}

bool is_dspark(const Settings& config) {
  return std::ranges::any_of(config.texts("architectures"),
                             [](const std::string& name) { return name.find("DSpark") != std::string::npos; });
}

}  // namespace

bool is_assistant(const Settings& config) {
  const std::string type = config.text("model_type").value_or("");
  return type == "gemma4_assistant" || type == "gemma4_unified_assistant";
}

std::string detect_method(const DraftCheckpoint& checkpoint, const Settings& target, std::string_view requested) {
  const Settings& config = checkpoint.config;
  const std::string type = config.text("speculators_model_type").value_or(config.text("model_type").value_or(""));
  constexpr std::string_view kSpeculators[] = {"eagle", "eagle3", "peagle", "mlp", "dflash", "dflash2", "dspark"};
  if (config.has("speculators_model_type") && std::ranges::count(kSpeculators, type) == 0) {
    fail("{} is a \"{}\" speculator, which is not supported; use a DSpark, DFlash, EAGLE, Medusa or MLP head",
         checkpoint.name, type);
  }
  if (is_assistant(config)) return "mtp";
  if (checkpoint.tensors && !find_mtp_tensors(*checkpoint.tensors).empty()) {
    // Another model of the family has such a module too, but for itself.
    const bool drafts_whole = requested == "draft_model" || !has_same_shape(config, target);
    return drafts_whole && is_whole_model(*checkpoint.tensors) ? "draft_model" : "mtp";
  }
  if (type == "dspark" || is_dspark(config)) return "dspark";
  if (type.starts_with("dflash") || config.has("dflash_config")) return "dflash";
  if (type == "mlp_speculator" || type == "mlp" || has_tensor_ending(checkpoint, "proj.0.weight"))
    return "mlp_speculator";
  if (type == "medusa" || config.has("medusa_num_heads") || has_tensor_ending(checkpoint, "0.0.linear.weight") ||
      has_tensor_ending(checkpoint, "blocks.0.layers.0.weight")) {
    return "medusa";
  }
  if (type == "eagle3" || type == "peagle" || config.has("draft_vocab_size") ||
      has_tensor_ending(checkpoint, "hidden_norm.weight"))
    return "eagle3";
  if (type == "eagle" || has_tensor_ending(checkpoint, "fc.weight") ||
      has_tensor_ending(checkpoint, "fusion_fc.weight") || has_bare_layer(checkpoint)) {
    return "eagle";
  }
  return "draft_model";
}

void normalize_names(std::string_view method, DraftCheckpoint& checkpoint) {
  if (!checkpoint.tensors) return;
  if (method == "mlp_speculator") rename(checkpoint, kMlpNames);
  if (method == "eagle" || method == "eagle3") rename(checkpoint, kEagleNames);
  if (method == "dflash" || method == "dspark") rename(checkpoint, kBlockNames);
  if (method == "mtp" && !is_assistant(checkpoint.config)) checkpoint.tensors = find_mtp_tensors(*checkpoint.tensors);
  if (method == "medusa") {
    // A whole-model checkpoint holds the target too.
    if (checkpoint.tensors->contains("model.embed_tokens.weight")) {
      std::erase_if(*checkpoint.tensors, [](const auto& entry) {
        return entry.first.starts_with("model.") || entry.first == "lm_head.weight";
      });
    }
    rename(checkpoint, kMedusaNames);
  }
}

void check_fits(const WeightLoader& loader, std::string_view what, std::int64_t own, int wanted) {
  if (own == wanted) return;
  fail("{} was made for a model with a {} of {}, and this one's is {}; choose a head trained for this model",
       loader.origin(), what, own, wanted);
}

void check_same_tokenizer(const DraftCheckpoint& checkpoint, const Tokenizer& target) {
  if (!has_tokenizer(checkpoint.folder)) return;
  const auto own = load_tokenizer(checkpoint.folder);
  // Models of one family rename and add special tokens freely, which costs a draft nothing.
  for (TokenId token = 0; token < std::min(own->vocab_size(), target.vocab_size()); ++token) {
    const std::string_view piece = own->piece(token);
    if (piece == target.piece(token) || piece.empty() || target.piece(token).empty()) continue;
    if (own->is_special(token) || target.is_special(token)) continue;
    fail(
        "the draft {} has another tokenizer: its token {} is \"{}\", and the model's is \"{}\"; choose a draft of the "
        "model's own family",
        checkpoint.name, token, piece, target.piece(token));
  }
}

}  // namespace outrider
