#include "lora/adapter_checks.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "lora/fused_experts.h"

namespace outrider {
namespace {

using Role = ModuleInfo::Role;

class AdapterChecker {
 public:
  AdapterChecker(AdapterFiles& files, const std::string& name, const AdapterConfig& config, const WeightLoader& model,
                 const AdapterLimits& limits)
      : files_(files), name_(name), config_(config), model_(model), limits_(limits) {}

  void check() {
    for (auto& [name, tensors] : files_.modules) {
      tensors.rows = tensors.module->has_tokens() ? files_.vocab_size.value() : tensors.module->outputs;
      check_replacements(tensors);
      check_low_rank(tensors);
    }
    for (const auto& [name, mixture] : model_.mixtures()) check_mixture(name, mixture);
    check_complete();
  }

 private:
  // An adapter for a shallower model of the same width shows only in this.
  void check_complete() const {
    for (const auto& [name, module] : model_.modules()) {
      if (module.role == Role::kProduct && !files_.modules.contains(name) && config_.surely_targets(name))
        refuse_missing(name);
    }
  }

  void refuse_missing(const std::string& target) const {
    if (!is_targeted(target, limits_.target_modules)) return;
    fail("the adapter {} targets {}, but has no tensors for it; it is incomplete, or was made for another model", name_,
         target);
  }

  void require(const std::optional<HostTensor>& tensor, const char* what, const std::string& path) const {
    if (!tensor) fail("the adapter {} lacks {} of {}; save it again", name_, what, path);
  }

  void require_shape(const std::optional<HostTensor>& tensor, const std::vector<std::int64_t>& shape) const {
    if (!tensor || tensor->shape == shape) return;
    fail(
        "tensor {} of the adapter {} has shape {} where {} is needed; it was made for another model, or its "
        "adapter_config.json for another adapter",
        tensor->name, name_, describe_shape(tensor->shape), describe_shape(shape));
  }

  void refuse_if_present(std::initializer_list<const std::optional<HostTensor>*> tensors) const {
    for (const auto* tensor : tensors) {
      if (*tensor) fail("tensor {} of the adapter {} has no meaning for its module", (*tensor)->name, name_);
    }
  }

  void check_replacements(const ModuleTensors& tensors) const {
    const ModuleInfo& module = *tensors.module;
    require_shape(tensors.bias, {tensors.rows});
    if (module.role == Role::kNorm) {
      require_shape(tensors.weight, {tensors.rows});
      return refuse_if_present({&tensors.down, &tensors.up, &tensors.trained_rows});
    }
    if (module.role == Role::kExpert && tensors.weight) {
      fail("the adapter {} replaces the expert {}, but may only add low-rank terms to one; merge it into the model",
           name_, module.name);
    }
    const std::int64_t inputs = module.linear.inputs();
    const std::int64_t stored_rows = tensors.rows - extent(tensors.added_rows, 0);
    require_shape(tensors.weight,
                  module.linear.is_transposed() ? std::vector{inputs, stored_rows} : std::vector{stored_rows, inputs});
    if (module.is_table()) refuse_if_present({&tensors.bias, &tensors.up_bias});
    if (!module.has_tokens()) return refuse_if_present({&tensors.trained_rows});
    require_shape(tensors.added_rows,
                  {extent(files_.modules.at(model_.find_module(Role::kEmbedding)->name).added_rows, 0), inputs});
    require_shape(tensors.trained_rows, {std::ssize(tensors.trained_tokens), inputs});
    for (const int token : tensors.trained_tokens) {
      if (token < 0 || token >= tensors.rows)
        fail("the adapter {} trains token {}, and has only {}", name_, token, tensors.rows);
    }
  }

  // Returns whether there is a low-rank term.
  bool settle_rank(ModuleTensors& tensors, const std::string& path) const {
    if (!tensors.down && !tensors.up) return false;
    require(tensors.down, "lora_A", path);
    require(tensors.up, "lora_B", path);
    const std::string key = config_.targets_parameter(path + ".weight") ? path + ".weight" : path;
    tensors.rank = config_.rank(key);
    tensors.scale = config_.scale(key);
    if (tensors.rank > limits_.rank.value_or(tensors.rank)) {
      fail("the adapter {} has rank {}, which is greater than --max-lora-rank {}; raise that", name_, tensors.rank,
           *limits_.rank);
    }
    return true;
  }

  void check_mixture(const std::string& name, const MixtureInfo& mixture) {
    const auto is_changed = [&](const MixtureInfo::Expert& expert) {
      return std::ranges::any_of(std::array{expert.gate, expert.up, expert.down}, [&](const ModuleInfo* module) {
        return module != nullptr && files_.modules.contains(module->name);
      });
    };
    if (std::ranges::any_of(mixture.experts, is_changed)) {
      if (!files_.mixtures.try_emplace(&mixture).second)
        fail("the adapter {} changes {} both one by one and all at once; save it again", name_, name);
      return;
    }
    FusedExperts none{.path = name};
    FusedExperts& fused = files_.mixtures.contains(&mixture) ? files_.mixtures.at(&mixture) : none;
    for (ModuleTensors* parameter : {&fused.gate_up, &fused.down}) {
      const std::string path = fused.path + (parameter == &fused.down ? ".down_proj" : ".gate_up_proj");
      if (!settle_rank(*parameter, path) && config_.targets_parameter(path)) refuse_missing(path);
    }
    fused.is_swapped = is_swapped(mixture, fused);
    for (const ModuleTensors* parameter : {&fused.gate_up, &fused.down}) {
      const FusedShapes shapes = fused_shapes(mixture, fused, *parameter);
      require_shape(parameter->down, shapes.down);
      require_shape(parameter->up, shapes.up);
      require_shape(parameter->bias, shapes.bias);
    }
  }

  void check_low_rank(ModuleTensors& tensors) const {
    const std::string& path = tensors.path;
    if (!settle_rank(tensors, path)) return refuse_if_present({&tensors.up_bias, &tensors.magnitude});
    const bool is_table = tensors.module->is_table();
    if (config_.uses_dora()) require(tensors.magnitude, "lora_magnitude_vector", path);
    if (config_.has_low_rank_bias() && !is_table) require(tensors.up_bias, "the bias of lora_B", path);
    // A term may leave out the tokens that vLLM's files add.
    const std::int64_t covered = is_table ? extent(tensors.down, 1) : extent(tensors.up, 0);
    const std::int64_t rows = covered == tensors.rows - extent(tensors.added_rows, 0) ? covered : tensors.rows;
    const std::int64_t inputs = tensors.module->linear.inputs();
    require_shape(tensors.down, {tensors.rank, is_table ? rows : inputs});
    require_shape(tensors.up, {is_table ? inputs : rows, tensors.rank});
    require_shape(tensors.up_bias, {rows});
    require_shape(tensors.magnitude, {is_table ? inputs : tensors.rows});
  }

  AdapterFiles& files_;
  const std::string& name_;
  const AdapterConfig& config_;
  const WeightLoader& model_;
  const AdapterLimits& limits_;
};

}  // namespace

bool is_targeted(std::string_view module, const std::vector<std::string>& targets) {
  const std::string_view last = module.substr(module.rfind('.') + 1);
  const std::string_view fused = module.find(".experts.") != std::string_view::npos         ? "experts"
                                 : last == "q_proj" || last == "k_proj" || last == "v_proj" ? "qkv_proj"
                                 : last == "gate_proj" || last == "up_proj"                 ? "gate_up_proj"
                                                                                            : last;
  const auto names_it = [&](const std::string& target) {
    return target == module || target == last || target == fused;
  };
  return targets.empty() || std::ranges::any_of(targets, names_it);
}

void check_adapter(AdapterFiles& files, const std::string& name, const AdapterConfig& config, const WeightLoader& model,
                   const AdapterLimits& limits) {
  AdapterChecker(files, name, config, model, limits).check();
}

}  // namespace outrider
