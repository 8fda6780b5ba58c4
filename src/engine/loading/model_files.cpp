#include "engine/loading/model_files.h"

#include "checkpoint/quantized/scheme.h"
#include "device/open_device.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/served_config.h"
#include "engine/loading/served_images.h"
#include "models/families.h"
#include "models/layers/rope.h"
#include "models/weights/weight_loader.h"
#include "speculation/load_proposer.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

void refuse_unusable_config(const ServedConfig& config, const fs::path& folder, const EngineOptions& options) {
  read_quantization_scheme(config.settings, folder);
  const std::unique_ptr<Device> device = open_device(device_options({.threads = 1, .device = "cpu"}));
  Rank rank(*device);
  WeightLoader made_up(rank, std::nullopt, {}, options.model);
  declare_model(config.settings, made_up, config.max_model_len,
                config.pooling ? std::optional(config.pooling->pooler) : std::nullopt);
}

bool rope_depends_on_length(const Settings& config) {
  const auto depends = [](const RopeSettings& rope) { return rope.type == "dynamic" || rope.type == "longrope"; };
  return depends(read_rope_settings(config)) || depends(read_sliding_rope_settings(config));
}

}  // namespace

NamedFiles fetch_checkpoint_files(const std::string& name, const SourceOptions& options, WeightRole role) {
  const ModelSource source(name, options);
  // A whole model that is named as an adapter is refused by its reader, and must not be downloaded first.
  if (role == WeightRole::kModel || fs::exists(source.folder() / "adapter_config.json"))
    source.fetch_weights(WeightFormat::kAuto, role);
  return checkpoint_files(source.folder(), role);
}

ModelFiles fetch_model_files(const EngineOptions& options) {
  const auto at = [&](const std::string& revision, bool is_for_description = false) {
    return SourceOptions{revision, options.download_dir, options.hf_token, is_for_description};
  };
  ModelFiles files;
  const ModelSource source(options.model, at(options.revision));
  fs::path configs = source.folder();
  if (!options.hf_config_path.empty()) {
    configs = ModelSource(options.hf_config_path, at(options.revision, true)).folder();
    files.by_flag["--hf-config-path"] = descriptive_files(configs);
  }
  const ServedConfig config = read_served_config(configs, options);

  if (const WeightFormat format = weight_format(options); options.load_format != "dummy") {
    if (source.must_download(format)) refuse_unusable_config(config, source.folder(), options);
    source.fetch_weights(format);
    files.by_flag["MODEL"] = checkpoint_files(source.folder(), WeightRole::kModel, format);
    if (const fs::path mmproj = fetch_mmproj(source, options.images); !mmproj.empty())
      files.by_flag["--mmproj"] = {{"", mmproj}};
  } else {
    files.by_flag["MODEL"] = descriptive_files(source.folder());
  }
  if (rope_depends_on_length(config.settings)) files.rope_length = config.max_model_len;

  if (!options.tokenizer.empty() || !options.tokenizer_revision.empty()) {
    const std::string& name = options.tokenizer.empty() ? options.model : options.tokenizer;
    files.by_flag["--tokenizer"] = descriptive_files(ModelSource(name, at(options.tokenizer_revision, true)).folder());
  }
  std::error_code ignored;
  if (const fs::path path = options.chat_template.value_or(""); fs::is_regular_file(path, ignored))
    files.by_flag["--chat-template"] = {{"", path}};
  if (const fs::path path = fs::path(options.generation_config) / "generation_config.json";
      options.generation_config != "auto" && options.generation_config != "vllm" && fs::exists(path, ignored))
    files.by_flag["--generation-config"] = {{"", path}};
  if (const SpeculationOptions& draft = options.speculation;
      draft.acceptance_method != SpeculationOptions().acceptance_method && has_draft_checkpoint(draft))
    files.by_flag["--speculative-model"] = fetch_checkpoint_files(draft.model, at(draft.revision), WeightRole::kModel);
  return files;
}

}  // namespace outrider
