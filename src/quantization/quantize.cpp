#include "quantization/quantize.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/progress_bar.h"
#include "checkpoint/gguf/names.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/served_config.h"
#include "quantization/calibration.h"
#include "quantization/packed_checkpoint.h"

namespace outrider::quantization {
namespace {

namespace fs = std::filesystem;

constexpr int kShortGroup = 32;

struct Target {
  CheckpointTensor weight;
  Linear measured;  // Whose inputs it has.
  int bits;
  int group;
};

void make_empty_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || access(folder.c_str(), W_OK) != 0) fail("cannot write in {}; choose another --out", folder.string());
  if (!fs::is_empty(folder)) fail("{} is not empty; choose another --out, or empty it", folder.string());
}

// Tables and routers stay as they are, as other engines expect.
std::vector<Target> choose_targets(const WeightLoader& loader, const Job& job) {
  std::map<const void*, Linear> first_experts;
  for (const auto& [name, mixture] : loader.mixtures()) {
    for (const MixtureInfo::Expert& expert : mixture.experts)
      first_experts[expert.up->linear.key()] = mixture.experts.front().up->linear;
  }
  std::vector<Target> targets;
  for (const auto& [name, module] : loader.modules()) {
    if (module.role != ModuleInfo::Role::kProduct && module.role != ModuleInfo::Role::kExpert) continue;
    const Linear& linear = module.linear;
    if (!linear.stored().blocks || !module.derived.empty()) continue;
    const CheckpointTensor* weight = loader.find(name + ".weight");
    if (weight == nullptr || linear.is_transposed()) {
      fail("{} of {} is stored {}, which compressed-tensors cannot hold; serve the model with --quantization int4",
           name, loader.origin(), weight == nullptr ? "in a stack of experts" : "transposed");
    }
    const std::optional<BlockFormat> quick = choose_blocks({.quantization = Quantization::kInt4},
                                                           linear.stored().parts.front().matrix.name, linear.inputs());
    if (!quick || weight->shape[1] % quick->group != 0) continue;
    const auto first = first_experts.find(linear.key());
    // The inputs of experts' down matrices are not measured, which shorter groups make up for.
    const int group = module.role == ModuleInfo::Role::kExpert ? kShortGroup : quick->group;
    targets.push_back({*weight, first != first_experts.end() ? first->second : linear,
                       quick->bits > 4 ? std::max(job.sensitive_bits, job.bits) : job.bits, group});
  }
  if (targets.empty()) fail("{} has no matrix whose inputs are a multiple of 32", loader.origin());
  return targets;
}

// Before any weight is read.
void check_plan(const Job& job, const EngineOptions& options) {
  const LoadedModel planned(options, std::make_unique<Executor>(device_options(options)), LoadedModel::Stage::kPlanned);
  const WeightLoader& loader = planned.worker().weights();
  std::map<std::string, std::int64_t> sizes;
  for (const auto& [alias, tensor] : loader.tensors().value())
    sizes[tensor.name] = static_cast<std::int64_t>(tensor.bytes());
  std::int64_t memory = 0;
  for (const auto& [weight, linear, bits, group] : choose_targets(loader, job)) {
    sizes[weight.name] = weight.elements() / group * (group * bits / 8 + 2);
    memory += sizes[weight.name] + linear.bytes() * weight.elements() / linear.parameters();
  }
  std::int64_t disk = 0;
  for (const auto& [name, bytes] : sizes) disk += bytes;
  if (const auto room = static_cast<std::int64_t>(fs::space(job.folder).available); room < disk) {
    fail("the result takes {}, and the disk of {} has {}; choose another --out", describe_bytes(disk),
         job.folder.string(), describe_bytes(room));
  }
  if (const std::int64_t room = host_memory().available; room < memory) {
    fail("the model in int8 and the result take {} of memory, and {} is available; serve it with --quantization int4",
         describe_bytes(memory), describe_bytes(room));
  }
}

}  // namespace

void quantize(const Job& job) {
  const EngineOptions options = calibration_options(job.model);
  validate_options(options);
  const ModelSource source(options.model, {options.revision, options.download_dir, options.hf_token});
  if (!gguf::is_file(source.folder()) && read_served_config(source.folder(), options).pooling)
    fail("quantize calibrates on generated text, which {} cannot give; serve it with --quantization int8",
         options.model);
  if (gguf::is_file(source.folder()) || options.load_format == "dummy" || options.skip_tokenizer_init ||
      read_quantization_scheme(read_served_config(source.folder(), options).settings, source.folder())) {
    fail(
        "quantize needs a model's tokenizer and its unquantized weights, as safetensors or PyTorch files; name the "
        "original of {}",
        options.model);
  }
  if (!options.tokenizer.empty()) fail("quantize copies the model's own tokenizer; leave out --tokenizer");
  make_empty_folder(job.folder);
  source.fetch_weights(weight_format(options));
  check_plan(job, options);

  LoadedModel loaded(options, std::make_unique<Executor>(device_options(options)));
  const WeightLoader& loader = loaded.worker().weights();
  const std::vector<Target> targets = choose_targets(loader, job);
  std::vector<Linear> measured;
  for (const Target& target : targets) measured.push_back(target.measured);
  ThreadPool pool(choose_threads(options));
  const Hessians hessians = calibrate(loaded, options, measured, job.calibration_tokens, pool);

  PackedCheckpoint checkpoint(loader.tensors().value());
  ProgressBar progress("Rounding", std::ssize(targets));
  for (int done = 0; const auto& [weight, linear, bits, group] : targets) {
    checkpoint.replace(weight, round_matrix(weight, &hessians.at(linear.key()), bits, group, pool));
    if (++done, progress.is_due()) progress.show(done, ", " + weight.name);
  }
  progress.erase();
  checkpoint.write(source.folder(), job.folder);
}

}  // namespace outrider::quantization
