#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

namespace outrider {

enum class WeightFormat : std::uint8_t { kAuto, kSafetensors, kPickle };

// A repository may hold both a LoRA adapter and the model that it was merged into. Draft heads count as models.
enum class WeightRole : std::uint8_t { kModel, kAdapter };

struct SourceOptions {
  std::string revision;      // Empty is the main branch.
  std::string download_dir;  // Empty is the Hugging Face cache.
  std::string token;         // Empty is the environment's.
  // Only its config or tokenizer is wanted, so GGUF files that lie beside those do not stand for it.
  bool is_for_description = false;
};

class HubSnapshot;

// A model's files, in a folder or on the Hub. They are fetched in two stages, so that a model that cannot be served
// is refused before its weights are downloaded. A model that is already cached needs no network.
class ModelSource {
 public:
  // Makes the configuration, tokenizer and template files available, as far as the model has them.
  // A GGUF model is FILE, SOURCE:QUANTIZATION or HUB_ID/FILE. VLLM_MODEL_REDIRECT_PATH may put another name in its
  // place. Throws Error with the cause and the remedy.
  ModelSource(const std::string& folder_or_hub_id, const SourceOptions& options);
  ~ModelSource();

  // A GGUF model has no folder, and this is its first file. Until it is fetched, that may be only its header.
  std::filesystem::path folder() const;
  // Adds the weight files to `folder()`.
  void fetch_weights(WeightFormat format, WeightRole role = WeightRole::kModel) const;
  // The mmproj file beside a GGUF model. Empty if there is none.
  std::filesystem::path fetch_projector() const;
  // Whether `fetch_weights` would download them. Throws Error, as that would, if the repository is known to have none.
  bool must_download(WeightFormat format, WeightRole role = WeightRole::kModel) const;
  // True for a local folder in which no file even looks like weights.
  bool is_folder_without_weights() const;

 private:
  void open(const std::string& source, const std::string& gguf_model, const SourceOptions& options);

  std::filesystem::path folder_;
  std::unique_ptr<HubSnapshot> snapshot_;  // Null for a local folder.
};

}  // namespace outrider
