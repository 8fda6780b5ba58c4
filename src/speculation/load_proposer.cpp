#include "speculation/load_proposer.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/model_source.h"
#include "checkpoint/quantized/gather.h"
#include "models/config.h"
#include "models/families.h"
#include "speculation/proposers/assistant.h"
#include "speculation/proposers/dflash.h"
#include "speculation/proposers/draft_model.h"
#include "speculation/proposers/eagle.h"
#include "speculation/proposers/medusa.h"
#include "speculation/proposers/mlp_speculator.h"
#include "speculation/speculator.h"

namespace outrider {
namespace {

struct NeuralMethod {
  std::string_view name;
  std::unique_ptr<NeuralProposer> (*make)(const Settings& config, WeightLoader& loader, const DraftTarget& target);
};

std::unique_ptr<NeuralProposer> make_native_proposer(const Settings& config, WeightLoader& loader,
                                                     const DraftTarget& target) {
  return (is_assistant(config) ? make_assistant_proposer : make_mtp_proposer)(config, loader, target);
}

constexpr NeuralMethod kNeuralMethods[] = {
    {"draft_model", make_draft_model_proposer}, {"medusa", make_medusa_proposer},
    {"mlp_speculator", make_mlp_proposer},      {"eagle", make_eagle_proposer},
    {"eagle3", make_eagle3_proposer},           {"mtp", make_native_proposer},
    {"dflash", make_dflash_proposer},           {"dspark", make_dflash_proposer}};

const NeuralMethod& find_method(std::string_view name) {
  for (const NeuralMethod& method : kNeuralMethods) {
    if (method.name == name) return method;
  }
  fail(
      "unknown speculation method \"{}\"; choose none, ngram, suffix, draft_model, medusa, mlp_speculator, eagle, "
      "eagle3, mtp, dflash or dspark",
      name);
}

DraftCheckpoint describe_checkpoint(const std::string& name, const std::filesystem::path& folder) {
  DraftCheckpoint checkpoint{.name = name, .folder = folder};
  checkpoint.config = gguf::is_file(folder) || std::filesystem::exists(folder / "config.json")
                          ? read_model_config(folder)
                          : Settings::parse("{}", fmt::format("the missing config.json of {}", name));
  checkpoint.scheme = read_quantization_scheme(checkpoint.config, folder);
  return checkpoint;
}

DraftCheckpoint open_checkpoint(const DraftSpec& spec, const DraftTarget& target, const WeightLoader& target_weights) {
  if (spec.path.empty())
    return {.name = spec.name, .config = target.config, .scheme = target.scheme, .tensors = target_weights.tensors()};
  DraftCheckpoint checkpoint = describe_checkpoint(spec.name, spec.path);
  if (!spec.has_weights) return checkpoint;
  checkpoint.tensors = open_weights(checkpoint.folder, WeightFormat::kAuto);
  if (checkpoint.scheme) gather_quantized_modules(*checkpoint.scheme, checkpoint.name, *checkpoint.tensors);
  return checkpoint;
}

bool names_model(const SpeculationOptions& options) {
  return !options.model.empty() && options.model != "ngram" && options.model != "[ngram]";
}

bool is_lookup(std::string_view method) { return method == "ngram" || method == "suffix"; }

std::string settle_method(const std::string& requested, const DraftCheckpoint& checkpoint, const Settings& target) {
  std::string detected = detect_method(checkpoint, target, requested);
  const auto is_block = [](std::string_view method) { return method == "dflash" || method == "dspark"; };
  if (requested.empty() || requested == detected || (is_block(requested) && is_block(detected))) return detected;
  // Nothing marks the files as a head's, so the method is taken at its word, and names what it misses.
  if (detected == "draft_model") return requested;
  // These two are named loosely in vLLM's examples.
  const bool loose = requested == "draft_model" || (requested.starts_with("eagle") && detected.starts_with("eagle"));
  if (!loose) {
    fail("{} is a head of the method {}, not {}; leave \"method\" out, or name another head", checkpoint.name, detected,
         requested);
  }
  log::warning("{} is a head of the method {}, so that is used instead of {}", checkpoint.name, detected, requested);
  return detected;
}

}  // namespace

bool has_draft_checkpoint(const SpeculationOptions& options) {
  return names_model(options) && !is_lookup(options.method) && options.method != "none";
}

std::optional<DraftSpec> fetch_draft(const EngineOptions& options) {
  const SpeculationOptions& speculation = options.speculation;
  if (speculation.method == "none") return {};
  const bool has_model = names_model(speculation);
  if (has_model && is_lookup(speculation.method)) {
    fail("the speculation method {} takes no \"model\"; leave out one or the other", speculation.method);
  }
  if (is_lookup(speculation.method) || (speculation.method.empty() && !has_model)) return {};
  const std::string requested = speculation.method.ends_with("_mtp") ? "mtp" : speculation.method;
  if (!requested.empty()) find_method(requested);
  if (!has_model && requested != "mtp")
    fail("the speculation method {} needs a \"model\": a folder or a Hub id", requested);

  DraftSpec spec{.name = has_model ? speculation.model : options.model,
                 .method = requested,
                 .has_weights = options.load_format != "dummy",
                 .quantization = speculation.quantization,
                 .is_adaptive = speculation.adaptive,
                 .block = {speculation.num_speculative_tokens, Speculator::most_guesses(speculation),
                           speculation.parallel_drafting},
                 .is_on_first_rank = speculation.draft_tensor_parallel_size == 1};
  if (!has_model) return spec;
  const ModelSource source(speculation.model, {speculation.revision, options.download_dir, options.hf_token});
  if (spec.has_weights && source.must_download(WeightFormat::kAuto)) {
    describe_checkpoint(spec.name, source.folder());  // What is wrong with that must not wait for the download.
  }
  if (spec.has_weights) source.fetch_weights(WeightFormat::kAuto);
  spec.path = source.folder();
  // An assistant reads the model's cache, which lies on all ranks.
  if (spec.is_on_first_rank) spec.is_on_first_rank = !is_assistant(describe_checkpoint(spec.name, spec.path).config);
  return spec;
}

std::optional<DraftSpec> find_native_head(const EngineOptions& options, const Settings& config,
                                          const WeightLoader& weights) {
  const SpeculationOptions& speculation = options.speculation;
  const std::optional<TensorMap>& tensors = weights.tensors();
  if (!speculation.method.empty() || !speculation.model.empty() || !speculation.adaptive || !tensors ||
      find_family(config).build_mtp == nullptr || find_mtp_tensors(*tensors).empty())
    return {};
  EngineOptions asked = options;
  asked.speculation.method = "mtp";
  return fetch_draft(asked);
}

DeclaredProposer declare_proposer(const DraftSpec& spec, DraftTarget target, const WeightLoader& target_weights,
                                  Rank& rank) {
  DraftCheckpoint checkpoint = open_checkpoint(spec, target, target_weights);
  target.block = spec.block;
  const std::string method = settle_method(spec.method, checkpoint, target.config);
  if (!spec.path.empty() && target.tokenizer != nullptr) check_same_tokenizer(checkpoint, *target.tokenizer);
  normalize_names(method, checkpoint);
  // A draft is bound by memory, and eight bits cost it next to no acceptance.
  Precision precision = target_weights.precision();
  precision.dummy_blocks.reset();
  const bool unstated = spec.quantization.empty();
  precision.quantization =
      unstated && spec.is_adaptive ? Quantization::kInt8 : read_quantization(spec.quantization, checkpoint.scheme);
  auto weights = std::make_unique<WeightLoader>(rank, std::move(checkpoint.tensors), precision,
                                                fmt::format("the draft {} ({})", checkpoint.name, method));
  std::unique_ptr<NeuralProposer> proposer = find_method(method).make(checkpoint.config, *weights, target);
  if (spec.block.is_required && proposer->needs().block_rows == 0)
    log::warning("{} guesses one token at a time, whatever parallel_drafting says", checkpoint.name);
  if (spec.is_adaptive) proposer->prune(*weights);
  weights->check_all_taken();
  weights->borrow_from(target_weights, unstated);
  return {method, std::move(proposer), std::move(weights)};
}

}  // namespace outrider
