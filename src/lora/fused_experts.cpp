#include "lora/fused_experts.h"

#include <utility>

#include "lora/host_matrix.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

bool cut_ending(std::string_view& text, std::string_view ending) {
  if (!text.ends_with(ending)) return false;
  text.remove_suffix(ending.size());
  return true;
}

// lora_A has each expert's ranks together, and lora_B each rank's experts.
class Splitter {
 public:
  Splitter(const ModuleTensors& parameter, int experts, bool is_swapped)
      : parameter_(parameter), experts_(experts), is_swapped_(is_swapped) {
    if (parameter.rank > 0) up_ = finite_floats(*parameter.up);
  }

  ModuleTensors expert(int id) const {
    ModuleTensors own{.rank = parameter_.rank, .scale = parameter_.scale};
    if (parameter_.bias) own.bias = entry_of(*parameter_.bias, id);
    if (own.rank == 0) return own;
    std::vector<float> columns(up_.size() / experts_);
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i] = up_[i * experts_ + id];
    const HostTensor down = parameter_.down->rows(std::int64_t{id} * own.rank, own.rank);
    const HostTensor up = HostTensor::from_floats(parameter_.up->name, {parameter_.up->shape[0], own.rank}, columns);
    own.down = is_swapped_ ? up.transposed() : down;
    own.up = is_swapped_ ? down.transposed() : up;
    return own;
  }

 private:
  const ModuleTensors& parameter_;
  int experts_;
  bool is_swapped_;
  std::vector<float> up_;
};

// `module` has these outputs of the matrix that `whole` changes.
ModuleTensors share_of(ModuleTensors whole, const ModuleInfo* module, const std::vector<int>& rows) {
  whole.module = module;
  whole.rows = module->outputs;
  for (std::optional<HostTensor>* tensor : {&whole.up, &whole.bias}) {
    if (*tensor) *tensor = select_rows(**tensor, rows);
  }
  return whole;
}

}  // namespace

std::optional<FusedName> read_fused_name(std::string_view name, const WeightLoader& model,
                                         const AdapterConfig& config) {
  FusedName fused{.parameter = &FusedExperts::down, .slot = &ModuleTensors::bias};
  if (cut_ending(name, ".lora_A.weight")) {
    fused.slot = &ModuleTensors::down;
  } else if (cut_ending(name, ".lora_B.weight")) {
    fused.slot = &ModuleTensors::up;
  } else if (cut_ending(name, ".gate_up_proj_bias")) {
    fused.parameter = &FusedExperts::gate_up;
  } else if (!cut_ending(name, ".down_proj_bias")) {
    return std::nullopt;
  }
  int wrappers_above = 0;
  while (cut_ending(name, ".base_layer")) ++wrappers_above;
  fused.mixture = model.find_mixture(name);
  if (fused.mixture == nullptr) return std::nullopt;
  fused.path = name;
  // The wrapper of gate_up_proj is the inner one, or the only one.
  const bool is_alone =
      config.targets_parameter(fused.path + (fused.mixture->is_gated() ? ".gate_up_proj" : ".up_proj")) &&
      !config.targets_parameter(fused.path + ".down_proj");
  if (fused.slot != &ModuleTensors::bias && (wrappers_above > 0 || is_alone)) fused.parameter = &FusedExperts::gate_up;
  return fused;
}

FusedShapes fused_shapes(const MixtureInfo& mixture, const FusedExperts& fused, const ModuleTensors& parameter) {
  const bool is_down = &parameter == &fused.down;
  const Linear& linear = (is_down ? mixture.experts.front().down : mixture.experts.front().up)->linear;
  const std::int64_t experts = std::ssize(mixture.experts);
  const std::int64_t inputs = linear.inputs();
  const std::int64_t outputs = (is_down || !mixture.is_gated() ? 1 : 2) * std::int64_t{linear.outputs()};
  return {.down = {experts * parameter.rank, fused.is_swapped ? outputs : inputs},
          .up = {fused.is_swapped ? inputs : outputs, experts * parameter.rank},
          .bias = {experts, outputs}};
}

bool is_swapped(const MixtureInfo& mixture, const FusedExperts& fused) {
  bool swapped = false;
  for (const ModuleTensors* parameter : {&fused.gate_up, &fused.down}) {
    if (parameter->rank == 0) continue;
    const FusedShapes usual = fused_shapes(mixture, fused, *parameter);
    if (parameter->down->shape != std::vector{usual.down[0], usual.up[0]}) return false;
    swapped = swapped || parameter->down->shape != usual.down;
  }
  return swapped;
}

std::vector<ModuleTensors> split_experts(const MixtureInfo& mixture, const FusedExperts& fused) {
  const auto experts = static_cast<int>(mixture.experts.size());
  const int inner = mixture.experts.front().up->outputs;
  std::vector<int> gates(inner);
  std::vector<int> values(inner);
  for (int row = 0; row < inner; ++row) {
    gates[row] = mixture.interleaved ? 2 * row : row;
    values[row] = mixture.interleaved ? 2 * row + 1 : inner + row;
  }
  const std::vector<int> all = consecutive(0, mixture.experts.front().down->outputs);
  const Splitter gate_up(fused.gate_up, experts, fused.is_swapped);
  const Splitter down(fused.down, experts, fused.is_swapped);
  std::vector<ModuleTensors> modules;
  for (int id = 0; id < experts; ++id) {
    const MixtureInfo::Expert& expert = mixture.experts[id];
    const ModuleTensors both = gate_up.expert(id);
    if (mixture.is_gated()) modules.push_back(share_of(both, expert.gate, gates));
    modules.push_back(share_of(both, expert.up, mixture.is_gated() ? values : gates));
    modules.push_back(share_of(down.expert(id), expert.down, all));
  }
  return modules;
}

}  // namespace outrider
