#include "speculation/load_proposer.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/model_source.h"
#include "checkpoint/quantized/gather.h"
#include "models/config.h"
#include "speculation/proposers/draft_model.h"
#include "speculation/proposers/eagle.h"
#include "speculation/proposers/medusa.h"
#include "speculation/proposers/mlp_speculator.h"
#include "speculation/proposers/ngram.h"
#include "speculation/proposers/suffix.h"

namespace outrider {
namespace {

struct NeuralMethod {
  std::string_view name;
  std::unique_ptr<Proposer> (*make)(const Settings& config, WeightLoader& loader, const DraftTarget& target);
};

constexpr NeuralMethod kNeuralMethods[] = {{"draft_model", make_draft_model_proposer}, {"medusa", make_medusa_proposer},
                                           {"mlp_speculator", make_mlp_proposer},      {"eagle", make_eagle_proposer},
                                           {"eagle3", make_eagle3_proposer},           {"mtp", make_mtp_proposer}};

const NeuralMethod& find_method(std::string_view name) {
  for (const NeuralMethod& method : kNeuralMethods) {
    if (method.name == name) return method;
  }
  fail(
      "unknown speculation method \"{}\"; choose none, ngram, suffix, draft_model, medusa, mlp_speculator, eagle, "
      "eagle3 or mtp",
      name);
}

DraftCheckpoint open_checkpoint(const EngineOptions& options) {
  const SpeculationOptions& speculation = options.speculation;
  const ModelSource source(speculation.model, {speculation.revision, options.download_dir, options.hf_token});
  DraftCheckpoint checkpoint{.name = speculation.model, .folder = source.folder()};
  checkpoint.config = gguf::is_file(checkpoint.folder) || std::filesystem::exists(checkpoint.folder / "config.json")
                          ? read_model_config(checkpoint.folder)
                          : Settings::parse("{}", fmt::format("the missing config.json of {}", checkpoint.name));
  checkpoint.scheme = read_quantization_scheme(checkpoint.config, checkpoint.folder);
  if (options.load_format != "dummy") {
    source.fetch_weights(WeightFormat::kAuto);
    checkpoint.tensors = open_weights(source.folder(), WeightFormat::kAuto);
    if (checkpoint.scheme) gather_quantized_modules(*checkpoint.scheme, checkpoint.name, *checkpoint.tensors);
    // A GGUF file that has just been fetched says more than its header did.
    if (source.folder() != checkpoint.folder) checkpoint.config = read_model_config(source.folder());
  }
  return checkpoint;
}

// The model's own files, for its layer of multi-token prediction.
DraftCheckpoint own_checkpoint(const EngineOptions& options, const DraftTarget& target, const WeightLoader& weights) {
  return {.name = options.model, .config = target.config, .scheme = target.scheme, .tensors = weights.tensors()};
}

bool names_model(const SpeculationOptions& options) {
  return !options.model.empty() && options.model != "ngram" && options.model != "[ngram]";
}

bool is_lookup(std::string_view method) { return method == "ngram" || method == "suffix"; }

std::string settle_method(const std::string& requested, const DraftCheckpoint& checkpoint) {
  std::string detected = detect_method(checkpoint);
  if (requested.empty() || requested == detected) return detected;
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

DeclaredProposer declare_proposer(const EngineOptions& options, const DraftTarget& target,
                                  const WeightLoader& target_weights, Device& device) {
  const SpeculationOptions& speculation = options.speculation;
  if (speculation.method == "none") return {"none"};
  const bool has_model = names_model(speculation);
  if (has_model && is_lookup(speculation.method)) {
    fail("the speculation method {} takes no \"model\"; leave out one or the other", speculation.method);
  }
  if (speculation.method == "suffix") return {"suffix", make_suffix_proposer(speculation)};
  if (speculation.method == "ngram" || (speculation.method.empty() && !has_model)) {
    return {"ngram", make_ngram_proposer(speculation)};
  }
  const std::string requested = speculation.method == "deepseek_mtp" ? "mtp" : speculation.method;
  if (!requested.empty()) find_method(requested);
  if (!has_model && requested != "mtp")
    fail("the speculation method {} needs a \"model\": a folder or a Hub id", requested);

  DraftCheckpoint checkpoint = has_model ? open_checkpoint(options) : own_checkpoint(options, target, target_weights);
  const std::string method = settle_method(requested, checkpoint);
  if (has_model) check_same_tokenizer(checkpoint, target.tokenizer);
  normalize_names(method, checkpoint);
  // A draft is bound by memory, and eight bits cost it next to no acceptance.
  Precision precision = target_weights.precision();
  precision.dummy_blocks.reset();
  const bool unstated = speculation.quantization.empty();
  precision.quantization = unstated && speculation.adaptive
                               ? Quantization::kInt8
                               : read_quantization(speculation.quantization, checkpoint.scheme);
  auto weights = std::make_unique<WeightLoader>(device, std::move(checkpoint.tensors), precision,
                                                fmt::format("the draft {} ({})", checkpoint.name, method));
  std::unique_ptr<Proposer> proposer = find_method(method).make(checkpoint.config, *weights, target);
  weights->check_all_taken();
  weights->borrow_from(target_weights, unstated);
  return {method, std::move(proposer), std::move(weights)};
}

}  // namespace outrider
