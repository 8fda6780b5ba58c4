#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/settings.h"
#include "models/model.h"
#include "models/mtp_module.h"
#include "models/weights/weight_loader.h"

namespace outrider {

struct Family {
  using Build = ModelParts(const Settings& config, WeightLoader& loader, int max_model_len);
  // From the tensors that `find_mtp_tensors` gives. Of several modules, it takes the first.
  using BuildMtp = MtpModule(const Settings& config, WeightLoader& loader, int max_model_len);

  // The settings that its config class works out from others, as a patch.
  using Derive = Settings(const Settings& config);
  // Parts of the names of tensors.
  using Towers = std::array<std::string_view, 5>;

  // A model that also reads images or sound. Its text model is served, from the settings under `text_config` and the
  // tensors under `language_model`.
  struct Multimodal {
    std::string_view architecture;
    std::string_view model_type;
    Towers towers;                // They are left out, unless images are read.
    bool ties_embeddings = true;  // Unless the file says, since what `text_config` says of that does not count.
  };

  // Which layers slide if the config has a window, and no `layer_types` that the family reads.
  enum class Sliding : std::uint8_t {
    kAll,
    kLater,      // From `max_window_layers` on.
    kAllButLast  // Of each `sliding_window_pattern` layers.
  };

  // Common values of `fixed`.
  static constexpr std::string_view kNoWindow = R"({"use_sliding_window": false})";
  static constexpr std::string_view kWindow = R"({"use_sliding_window": true})";
  static constexpr std::string_view kAlternating = R"({"use_sliding_window": true, "sliding_window_pattern": 2})";

  // The family of the multimodal checkpoints that hold this one.
  constexpr Family inside(const Multimodal& whole) const {
    Family family = *this;
    family.architecture = whole.architecture;
    family.model_type = whole.model_type;
    family.text_type = model_type;
    family.towers = whole.towers;
    family.ties_embeddings = whole.ties_embeddings;
    return family;
  }
  bool is_encoder() const { return build_classifier != nullptr; }
  bool is_multimodal() const { return !text_type.empty(); }

  std::string_view architecture;
  std::string_view model_type;
  Build* build;
  // These three are JSON objects. The defaults of its config class in Transformers, for the keys that a file leaves
  // out.
  std::string_view defaults;
  std::string_view fixed;           // What the shared code reads but that class does not, so no file can change it.
  std::string_view aliases = "{}";  // Other names, each with the key that it replaces.
  Sliding sliding = Sliding::kAll;
  bool reads_layer_types = false;
  bool turns_part = false;  // Whether RoPE may leave some of a head's features out.
  bool reads_per_layer_config = false;
  BuildMtp* build_mtp = nullptr;
  Derive* derive = nullptr;
  // An encoder has one. Its rows all see each other, so it generates nothing, and takes each prompt whole.
  BuildClassifier* build_classifier = nullptr;
  // `inside` sets these.
  std::string_view text_type;
  Towers towers;
  bool ties_embeddings = false;
};

// Null if the config is of none.
const Family* family_of(const Settings& config);
// Throws Error, listing the families, if the config is of none.
const Family& find_family(const Settings& config);

// Declares the model's weights to the loader, which has yet to load them.
Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len,
                    const std::optional<PoolerSpec>& pooler = {}, const std::optional<TowerSpec>& tower = {});

}  // namespace outrider
