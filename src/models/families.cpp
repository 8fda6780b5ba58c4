#include "models/families.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "models/vision/towers.h"
#include "models/windows.h"

namespace outrider {

// Each is defined beside the function that builds it.
extern const Family kBert;
extern const Family kDeepseekV2;
extern const Family kDeepseekV3;
extern const Family kDeepseekV32;
extern const Family kDeepseekV4;
extern const Family kGlmMoeDsa;
extern const Family kGemma2;
extern const Family kGemma3Text;
extern const Family kGemma3;
extern const Family kGemma4Text;
extern const Family kGemma4;
extern const Family kGemma4UnifiedText;
extern const Family kGemma4Unified;
extern const Family kGlm4;
extern const Family kGlm4Moe;
extern const Family kGlm4MoeLite;
extern const Family kGpt2;
extern const Family kGptNeox;
extern const Family kGptOss;
extern const Family kIdefics3;
extern const Family kKimiK25;
extern const Family kKimiK25Resaved;
extern const Family kGraniteHybrid;
extern const Family kLfm2;
extern const Family kLfm2Moe;
extern const Family kLfm3;
extern const Family kLlama;
extern const Family kMiniMaxM2;
extern const Family kMistral;
extern const Family kMinistral;
extern const Family kMinistral3;
extern const Family kMistral3;
extern const Family kMistral3OfMinistral3;
extern const Family kMixtral;
extern const Family kModernBert;
extern const Family kNemotronH;
extern const Family kOlmo2;
extern const Family kOlmo3;
extern const Family kPhi3;
extern const Family kQwen2;
extern const Family kQwen3;
extern const Family kQwen3Moe;
extern const Family kQwen3Next;
extern const Family kQwen35Text;
extern const Family kQwen35;
extern const Family kQwen35MoeText;
extern const Family kQwen35Moe;
extern const Family kQwen3Vl;
extern const Family kQwen3VlMoe;
extern const Family kQwen4Text;
extern const Family kQwen4;
extern const Family kQwen4ExpText;
extern const Family kQwen4Exp;
extern const Family kQwen4MoeText;
extern const Family kQwen4Moe;
extern const Family kRoberta;
extern const Family kSmolLm3;
extern const Family kSmolVlm;
extern const Family kXlmRoberta;

namespace {

// clang-format off
constexpr const Family* kFamilies[] = {
    &kDeepseekV2,
    &kDeepseekV3,
    &kDeepseekV32,
    &kGlmMoeDsa,
    &kDeepseekV4,
    &kGemma2,
    &kGemma3Text,
    &kGemma3,
    &kGemma4Text,
    &kGemma4,
    &kGemma4UnifiedText,
    &kGemma4Unified,
    &kGlm4,
    &kGlm4Moe,
    &kGlm4MoeLite,
    &kGpt2,
    &kGptNeox,
    &kGptOss,
    &kKimiK25,
    &kKimiK25Resaved,
    &kGraniteHybrid,
    &kLfm2,
    &kLfm2Moe,
    &kLfm3,
    &kLlama,
    &kIdefics3,
    &kSmolVlm,
    &kMiniMaxM2,
    &kMistral,
    &kMinistral,
    &kMinistral3,
    &kMistral3,
    &kMistral3OfMinistral3,
    &kMixtral,
    &kNemotronH,
    &kOlmo2,
    &kOlmo3,
    &kPhi3,
    &kQwen2,
    &kQwen3,
    &kQwen3Moe,
    &kQwen3Next,
    &kQwen35Text,
    &kQwen35,
    &kQwen35MoeText,
    &kQwen35Moe,
    &kQwen3Vl,
    &kQwen3VlMoe,
    &kQwen4Text,
    &kQwen4,
    &kQwen4ExpText,
    &kQwen4Exp,
    &kQwen4MoeText,
    &kQwen4Moe,
    &kSmolLm3,
    &kBert,
    &kModernBert,
    &kRoberta,
    &kXlmRoberta,
};
// clang-format on

template <typename Test>
const Family* first_family(const Test& fits) {
  const auto* found = std::ranges::find_if(kFamilies, [&](const Family* family) { return fits(*family); });
  return found == std::end(kFamilies) ? nullptr : *found;
}

// Some multimodal classes hold a text model of any family.
bool fits_text_model(const Family& family, const Settings& config) {
  const std::optional<Settings> text = family.is_multimodal() ? config.child("text_config") : std::nullopt;
  if (!text || text->text("model_type").value_or(std::string(family.text_type)) == family.text_type) return true;
  const Family* named = family_of(*text);
  return named != nullptr && named->model_type == family.text_type;
}

// A text model that was saved or adapted as part of a multimodal one has that one's names.
void leave_out_towers(const Family& family, WeightLoader& loader, bool reads_images) {
  const Family* whole = family.is_multimodal()
                            ? &family
                            : first_family([&](const Family& other) { return other.text_type == family.model_type; });
  if (whole == nullptr) return;
  // As published, and as versions of Transformers save them.
  loader.add_alias("", "language_model.");
  loader.add_alias("model.", "model.language_model.");
  loader.add_alias("model.", "language_model.");
  loader.add_alias("model.", "model.text_model.");
  loader.add_alias("model.layers.", "language_model.model.blocks.");
  for (const std::string_view tower : whole->towers) {
    if (!tower.empty() && (!reads_images || tower.find("audio") != std::string_view::npos)) loader.leave_out(tower);
  }
}

}  // namespace

const Family* family_of(const Settings& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const std::optional<std::string> type = config.text("model_type");
  const Family* typed =
      first_family([&](const Family& family) { return type == family.model_type && fits_text_model(family, config); });
  // The type alone would also let in classifiers and reward models, so it counts only where no class is named.
  if (architectures.empty()) return typed;
  const Family* named = first_family([&](const Family& family) {
    return std::ranges::count(architectures, family.architecture) > 0 && fits_text_model(family, config);
  });
  // Transformers goes by the type, and between families with the same tensors a wrong choice would not show.
  return named != nullptr && typed != nullptr && typed->build == named->build ? typed : named;
}

const Family& find_family(const Settings& config) {
  if (const Family* family = family_of(config)) return *family;
  std::string supported;
  for (const Family* family : kFamilies) {
    if (!supported.ends_with(family->architecture))
      supported += (supported.empty() ? "" : ", ") + std::string(family->architecture);
  }
  const std::vector<std::string> architectures = config.texts("architectures");
  const std::optional<std::string> text_type = config.child("text_config").value_or(Settings()).text("model_type");
  fail("the architecture \"{}\"{} in {} is not supported; choose a model of one of these: {}",
       architectures.empty() ? config.text("model_type").value_or("") : architectures.front(),
       text_type ? fmt::format(" with the text model_type {}", *text_type) : "", config.origin(), supported);
}

Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len,
                    const std::optional<PoolerSpec>& pooler, const std::optional<TowerSpec>& tower) {
  const Family& family = find_family(config);
  if (family.is_encoder() && !pooler) fail("{} is an encoder, which cannot generate text", loader.origin());
  leave_out_towers(family, loader, tower.has_value());
  if (pooler) loader.leave_out_head();
  ModelParts parts = family.build(config, loader, max_model_len);
  if (pooler) parts.pooler = declare_pooler(*pooler, family.build_classifier, config, parts.embedding, loader);
  if (tower) {
    parts.tower = declare_tower(*tower, parts.embedding.inputs(), parts.backbone.layers(), loader);
    if (!tower->vision.rope_sections.empty()) parts.backbone.interleave_rope(tower->vision.rope_sections);
  }
  Model model(loader.rank(), std::move(parts));
  check_layer_types(config, model.backbone().layers());
  // Medusa's whole-model checkpoints keep the draft heads beside the model.
  loader.ignore("medusa_head.");
  loader.check_all_taken();
  return model;
}

}  // namespace outrider
