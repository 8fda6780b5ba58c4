#include "lora/adapter_files.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/listing.h"
#include "lora/adapter_checks.h"
#include "lora/fused_experts.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

using Role = ModuleInfo::Role;
using Slot = std::optional<HostTensor> ModuleTensors::*;

constexpr std::int64_t kMostTokens = 1 << 22;

struct Ending {
  std::string_view text;
  Slot slot;
};

// The first that fits counts.
constexpr Ending kEndings[] = {{".lora_A.weight", &ModuleTensors::down},
                               {".lora_B.weight", &ModuleTensors::up},
                               {".lora_B.bias", &ModuleTensors::up_bias},
                               {".lora_embedding_A", &ModuleTensors::down},
                               {".lora_embedding_B", &ModuleTensors::up},
                               {".lora_magnitude_vector.weight", &ModuleTensors::magnitude},
                               {".lora_magnitude_vector", &ModuleTensors::magnitude},
                               {".token_adapter.trainable_tokens_delta", &ModuleTensors::trained_rows},
                               {".token_adapter.base_layer.weight", &ModuleTensors::weight},
                               {".base_layer.weight", &ModuleTensors::weight},
                               {".base_layer.bias", &ModuleTensors::bias},
                               {".weight", &ModuleTensors::weight},
                               {"_weight", &ModuleTensors::weight},  // Gemma 3's projection of images.
                               {".bias", &ModuleTensors::bias}};

// Takes away what PEFT and torch.compile add to a name, and the adapter's own name that a raw state dict keeps.
std::string without_wrappers(std::string name) {
  for (const std::string_view part : {"_orig_mod.", "base_model.model.", ".default"}) {
    if (const std::size_t at = name.find(part); at != std::string::npos) name.erase(at, part.size());
  }
  return name;
}

bool is_low_rank(Slot slot) {
  return slot == &ModuleTensors::down || slot == &ModuleTensors::up || slot == &ModuleTensors::up_bias ||
         slot == &ModuleTensors::magnitude;
}

class AdapterReader {
 public:
  AdapterReader(const std::filesystem::path& folder, const std::string& name, const WeightLoader& model,
                const AdapterLimits& limits)
      : folder_(folder), name_(name), model_(model), limits_(limits), config_(read_config()) {}

  AdapterFiles read() {
    match_tensors();
    read_added_embeddings();
    const bool is_empty = files_.modules.empty() && files_.mixtures.empty();
    if (is_empty && !limits_.target_modules.empty()) {
      fail("the adapter {} changes none of the modules in --lora-target-modules; add its own to them", name_);
    }
    if (is_empty) fail("the adapter {} holds no tensors; save it again", name_);
    settle_vocabulary();
    check_adapter(files_, name_, config_, model_, limits_);
    return std::move(files_);
  }

 private:
  Settings read_config() const {
    const std::filesystem::path path = folder_ / "adapter_config.json";
    if (!std::filesystem::exists(path))
      fail("{} has no adapter_config.json; give the folder or Hub id of a PEFT adapter", name_);
    return Settings::read(path);
  }

  ModuleTensors& tensors_of(const ModuleInfo& module) {
    ModuleTensors& tensors = files_.modules[module.name];
    tensors.module = &module;
    if (tensors.path.empty()) tensors.path = module.name;
    return tensors;
  }

  void keep(const ModuleInfo& module, Slot slot, const HostTensor& tensor) { keep(tensors_of(module).*slot, tensor); }

  void keep(std::optional<HostTensor>& place, const HostTensor& tensor) {
    if (place) fail("the adapter {} holds both {} and {}, which are the same thing", name_, place->name, tensor.name);
    if (!is_plain_float(tensor.dtype))
      fail("tensor {} of the adapter {} holds {} values, not floats", tensor.name, name_, name_of(tensor.dtype));
    place = tensor;
    // A convolution over whole patches is a matrix, and PEFT keeps its magnitudes as one output of it.
    if (const auto& shape = tensor.shape; shape.size() > 3 && tensor.elements() > 0) {
      place->shape = {shape[0], tensor.elements() / shape[0]};
      if (tensor.name.find("lora_magnitude") != std::string::npos) place->shape = {tensor.elements()};
    }
    files_.bytes += static_cast<std::int64_t>(tensor.bytes());
  }

  void match_tensors() {
    std::vector<std::string> unmatched;
    const TensorMap tensors = open_weights(folder_, WeightFormat::kAuto, WeightRole::kAdapter);
    for (const auto& [name, tensor] : tensors) {
      // Beside a resized module of modules_to_save, PEFT also writes its wrapper's two copies.
      if (name.find(".modules_to_save.") != std::string::npos || name.find(".original_module.") != std::string::npos) {
        const std::size_t wrapper = name.rfind('.', name.rfind('.') - 1);
        if (tensors.contains(name.substr(0, wrapper) + name.substr(name.rfind('.')))) continue;
      }
      // VeLoRA's projection serves only training.
      if (name.ends_with(".lora_velora_embed") || model_.is_left_out(name)) continue;
      const std::string bare = without_wrappers(name);
      if (match_fused(bare, tensor)) continue;
      std::string_view path = bare;
      const auto* ending =
          std::ranges::find_if(kEndings, [&](const Ending& known) { return path.ends_with(known.text); });
      if (ending != std::end(kEndings)) path.remove_suffix(ending->text.size());
      const ModuleInfo* module = ending != std::end(kEndings) ? model_.find_module(path) : nullptr;
      if (module == nullptr) {
        if (ending == std::end(kEndings) || !match_stacked(path, ending->slot, tensor)) unmatched.push_back(name);
        continue;
      }
      if (is_low_rank(ending->slot) && !is_targeted(module->name, limits_.target_modules)) continue;
      keep(*module, ending->slot, tensor);
      tensors_of(*module).path = path;
      if (ending->slot == &ModuleTensors::trained_rows)
        tensors_of(*module).trained_tokens = config_.trainable_tokens(std::string(path));
    }
    if (unmatched.empty()) return;
    fail("the adapter {} has tensors that match nothing in {}: {}; it was made for another model", name_,
         model_.origin(), list_first_few(unmatched));
  }

  bool match_fused(std::string_view name, const HostTensor& tensor) {
    const std::optional<FusedName> found = read_fused_name(name, model_, config_);
    if (!found) return false;
    const auto& [mixture, path, parameter, slot] = *found;
    const char* ending = parameter == &FusedExperts::down ? ".down_proj" : ".gate_up_proj";
    if (is_low_rank(slot) && !is_targeted(path + ending, limits_.target_modules)) return true;
    keep(files_.mixtures[mixture].*parameter.*slot, tensor);
    files_.mixtures[mixture].path = path;
    return true;
  }

  // vLLM's experts.w1, w2 and w3, whose tensors have an entry for each expert, or one that all share.
  bool match_stacked(std::string_view path, Slot slot, const HostTensor& tensor) {
    using Expert = MixtureInfo::Expert;
    const auto matrix = path.ends_with(".w1")   ? &Expert::gate
                        : path.ends_with(".w2") ? &Expert::down
                        : path.ends_with(".w3") ? &Expert::up
                                                : nullptr;
    const MixtureInfo* mixture = matrix != nullptr ? model_.find_mixture(path.substr(0, path.rfind('.'))) : nullptr;
    if (mixture == nullptr || tensor.shape.size() != 3) return false;
    const auto experts = static_cast<int>(mixture->experts.size());
    if (tensor.shape[0] != 1 && tensor.shape[0] != experts) return false;
    for (int id = 0; id < experts && is_targeted(path, limits_.target_modules); ++id) {
      const ModuleInfo& module = *(mixture->experts[id].*matrix);
      keep(module, slot, entry_of(tensor, tensor.shape[0] == 1 ? 0 : id));
      tensors_of(module).path = path;
    }
    return true;
  }

  const ModuleInfo& module_with(Role role) const {
    const ModuleInfo* module = model_.find_module(role);
    if (module == nullptr)
      fail("the adapter {} changes the vocabulary, which {} does not allow", name_, model_.origin());
    return *module;
  }

  // vLLM's own way to add tokens.
  void read_added_embeddings() {
    for (const char* file : {"new_embeddings.safetensors", "new_embeddings.bin"}) {
      if (!std::filesystem::exists(folder_ / file)) continue;
      const TensorMap tensors = open_weight_file(folder_ / file);
      if (tensors.size() != 2 || !tensors.contains("input_embeddings") || !tensors.contains("output_embeddings")) {
        fail("{} of the adapter {} must hold input_embeddings and output_embeddings, and nothing else", file, name_);
      }
      keep(module_with(Role::kEmbedding), &ModuleTensors::added_rows, tensors.at("input_embeddings"));
      keep(module_with(Role::kHead), &ModuleTensors::added_rows, tensors.at("output_embeddings"));
      return;
    }
  }

  void settle_vocabulary() {
    if (std::ranges::none_of(files_.modules, [](const auto& entry) { return entry.second.module->has_tokens(); }))
      return;
    ModuleTensors& table = tensors_of(module_with(Role::kEmbedding));
    ModuleTensors& head = tensors_of(module_with(Role::kHead));
    const int own = head.module->outputs;
    const std::int64_t resized = std::max(extent(table.weight, 0), extent(head.weight, 0));
    if (table.module->linear.key() == head.module->linear.key()) {
      if (!head.weight && !config_.unties(table.module->name)) head.weight = table.weight;
      if (!table.weight && !config_.unties(head.module->name)) table.weight = head.weight;
      if (!head.trained_rows)
        std::tie(head.trained_rows, head.trained_tokens) = std::tie(table.trained_rows, table.trained_tokens);
    }

    // Trainable tokens can add rows too, if both sides have every one.
    const auto trains = [](const ModuleTensors& side, std::int64_t token) {
      return std::ranges::find(side.trained_tokens, token) != side.trained_tokens.end();
    };
    std::int64_t size = (resized > 0 ? resized : own) + extent(table.added_rows, 0);
    while (resized == 0 && !table.added_rows && trains(table, size) && trains(head, size)) ++size;
    if (size > kMostTokens || size - own > limits_.added_tokens.value_or(kMostTokens)) {
      fail("the adapter {} adds {} tokens; raise --lora-extra-vocab-size", name_, size - own);
    }
    files_.vocab_size = static_cast<int>(size);
    if (resized > own && (!table.weight || !head.weight)) {
      fail("the adapter {} has {} tokens, but lacks the resized {}; save it with save_embedding_layers=True", name_,
           resized, (table.weight ? head : table).module->name);
    }
  }

  const std::filesystem::path& folder_;
  const std::string& name_;
  const WeightLoader& model_;
  const AdapterLimits& limits_;

  AdapterConfig config_;
  AdapterFiles files_;
};

}  // namespace

std::size_t adapter_version(const std::filesystem::path& folder) {
  std::size_t version = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error); !error && file != end(file); file.increment(error)) {
    const std::string name = file->path().filename();
    if (!name.starts_with("adapter_") && !name.starts_with("new_embeddings")) continue;
    std::error_code vanished;
    version += std::hash<std::string>()(fmt::format("{} {} {}", name, file->file_size(vanished),
                                                    file->last_write_time(vanished).time_since_epoch().count()));
  }
  return version;
}

AdapterFiles open_adapter_files(const std::filesystem::path& folder, const std::string& name, const WeightLoader& model,
                                const AdapterLimits& limits) {
  return AdapterReader(folder, name, model, limits).read();
}

}  // namespace outrider
