#include "engine/loading/served_images.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/projector_file.h"
#include "checkpoint/hub/settings.h"
#include "models/config.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// A second lane, for a model whose images may be far larger than this. It holds a screen of 1920 x 1080.
constexpr int kOrdinaryImageTokens = 2048;
constexpr std::int64_t kUsualEncoderCacheBytes = std::int64_t{256} << 20;

// Transformers 5 keeps them with those of the whole processor.
Settings read_processor_files(Settings settings, const fs::path& folder) {
  if (const fs::path own = folder / "preprocessor_config.json"; fs::exists(own))
    settings = amend_image_settings(settings, Settings::read(own));
  if (const fs::path whole = folder / "processor_config.json"; fs::exists(whole)) {
    if (const auto own = Settings::read(whole).child("image_processor"))
      settings = amend_image_settings(settings, *own);
  }
  return settings;
}

float of_channel(const Settings& settings, const char* key, std::size_t channel) {
  const Json& all = settings.json().at(key);
  const Json& value = all.is_array() && all.size() == 3 ? all[channel] : all;
  if (!value.is_number()) fail("{} in {} must be three numbers", key, settings.origin());
  return value.get<float>();
}

void read_normalization(const Settings& settings, TowerSpec& tower) {
  const bool normalizes = settings.is_set("do_normalize");
  const auto factor =
      static_cast<float>(settings.is_set("do_rescale") ? settings.positive("rescale_factor", 1 / 255.0) : 1);
  // Gemma 4's tower itself takes them from -1 to 1.
  const bool centers = tower.vision.kind == VisionConfig::Kind::kGemma4;
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const float deviation = (normalizes ? of_channel(settings, "image_std", channel) : 1) / (centers ? 2.0F : 1.0F);
    tower.scale[channel] = factor / deviation;
    tower.shift[channel] =
        (normalizes ? -of_channel(settings, "image_mean", channel) / deviation : 0) - (centers ? 1.0F : 0.0F);
  }
}

}  // namespace

fs::path fetch_mmproj(const ModelSource& source, const ImageOptions& options) {
  if (!gguf::is_file(source.folder()) || read_image_limit(options) == 0) return {};
  return options.mmproj.empty() ? source.fetch_projector() : expand_home(options.mmproj);
}

std::optional<ServedImages> plan_images(const fs::path& configs, const fs::path& mmproj, const Settings& text_config,
                                        const Tokenizer& tokenizer, int max_model_len, const EngineOptions& options,
                                        bool is_host) {
  Settings outer = mmproj.empty() ? read_model_config(configs) : gguf::ProjectorFile(mmproj).config(text_config);
  if (mmproj.empty() && !options.hf_overrides.empty())
    outer = outer.patched(Settings::parse(options.hf_overrides, "--hf-overrides"));
  const std::optional<VisionConfig> vision = read_vision_config(outer, text_config);
  if (!vision) return {};

  Settings settings = default_image_settings(*vision);
  settings = mmproj.empty() ? read_processor_files(settings, configs)
                            : amend_image_settings(settings, outer.child("image_processor").value());
  if (const std::string& kwargs = options.images.processor_kwargs; !kwargs.empty())
    settings = amend_image_settings(settings, Settings::parse(kwargs, "--mm-processor-kwargs"));

  const int most_tokens = std::clamp(most_tile_tokens(*vision, settings), 1, max_model_len);
  const int slice_patches = std::min(options.max_num_batched_tokens.value_or(1 << 30), is_host ? 1024 : 8192);
  TowerSpec tower{.vision = *vision,
                  .mmproj = mmproj,
                  .lanes = {most_tokens},
                  .slice_tokens = std::clamp(slice_patches / vision->token_patches(), 1, most_tokens),
                  .cache_bytes = options.images.encoder_cache_bytes.value_or(kUsualEncoderCacheBytes)};
  if (most_tokens > 2 * kOrdinaryImageTokens) tower.lanes.push_back(kOrdinaryImageTokens);
  read_normalization(settings, tower);
  return ServedImages{tower,
                      std::make_shared<ImageProcessor>(*vision, settings, most_tokens, tokenizer, options.images)};
}

}  // namespace outrider
