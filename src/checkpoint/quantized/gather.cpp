#include "checkpoint/quantized/gather.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/quantized/module.h"

namespace outrider {
namespace {

using Method = QuantizationScheme::Method;

// Activations and the cache get their scales as they are computed.
constexpr std::string_view kUnusedScales[] = {
    "input_scale",      "input_zero_point", "output_scale",   "output_zero_point", "q_scale",      "k_scale",
    "v_scale",          "kv_scale",         "prob_scale",     "q_zero_point",      "k_zero_point", "v_zero_point",
    "activation_scale", "act_scale",        "input_scale_ub", "input_global_scale"};

// Where a tensor's name passes from its module's to its own.
std::size_t end_of_module(const std::string& name) {
  const std::size_t state = name.rfind(".weight.quant_state.");
  return state != std::string::npos ? state : name.rfind('.');
}

// One tensor may hold a byte for each weight of all a layer's experts. Each becomes a module, named by its index.
void unstack_experts(TensorMap& tensors) {
  constexpr std::int64_t kMostExperts = 4096;
  std::vector<std::string> stacks;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape.size() == 3 && tensor.shape[0] <= kMostExperts &&
        (tensor.dtype == DType::kFloat8E4M3 || tensor.dtype == DType::kInt8))
      stacks.push_back(name);
  }
  for (const std::string& name : stacks) {
    const std::string ending = tensors.contains(name + "_scale_inv") ? "_scale_inv" : "_scale";
    const auto stack = tensors.find(name);
    const auto scales = tensors.find(name + ending);
    if (stack == tensors.end() || scales == tensors.end() || scales->second.shape.empty() ||
        scales->second.shape[0] != stack->second.shape[0])
      continue;
    for (int id = 0; id < stack->second.shape[0]; ++id) {
      tensors.emplace(fmt::format("{}.{}.weight", name, id), entry_of(stack->second, id));
      tensors.emplace(fmt::format("{}.{}.weight{}", name, id, ending), entry_of(scales->second, id));
    }
    for (const std::string& used : {name, name + ending, name + "_activation_scale"}) tensors.erase(used);
  }
}

// `suffix` is that of a tensor of the module. One of them marks each format.
std::optional<CodedMatrix> read_module(quantized::Module& module, std::string_view suffix,
                                       const QuantizationScheme& scheme, const quantized::Columns& columns) {
  if (suffix == "qweight" && scheme.method == Method::kGptq) return read_gptq(module, scheme, columns);
  if (suffix == "qweight" && scheme.method == Method::kAwq) return read_awq(module, scheme, columns);
  if (suffix.starts_with("weight.quant_state.bitsandbytes__")) return read_bitsandbytes(module, suffix);
  const std::string_view codes = module.type_of("weight_packed") ? "weight_packed" : "weight";
  const std::optional<DType> type = module.type_of(codes);
  // DeepSeek-V4's name for it, which other models give to parameters of their own.
  const bool is_bare_scale = suffix == "scale" && scheme.method == Method::kFloat8 && type && size_of(*type) == 1;
  if (suffix != "weight_scale" && suffix != "weight_scale_inv" && !is_bare_scale) return {};
  if (scheme.float4 && (type == DType::kUInt8 || (type == DType::kInt8 && scheme.method == Method::kFloat8)))
    return read_float4(module, codes, suffix);
  return codes == "weight" ? read_bytes(module, scheme, suffix) : read_packed(module, scheme);
}

}  // namespace

void gather_quantized_modules(const QuantizationScheme& scheme, std::string_view origin, TensorMap& tensors) {
  unstack_experts(tensors);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  const auto columns = std::make_shared<ColumnReader>();
  for (const std::string& name : names) {
    const std::size_t dot = end_of_module(name);
    if (dot == std::string::npos || !tensors.contains(name)) continue;
    const std::string prefix = name.substr(0, dot);
    const std::string suffix = name.substr(dot + 1);
    if (std::ranges::count(kUnusedScales, suffix) > 0) tensors.erase(name);
    quantized::Module module(prefix, origin, tensors);
    auto codes = read_module(module, suffix, scheme, columns);
    if (!codes) continue;
    tensors.insert_or_assign(prefix + ".weight", CheckpointTensor(prefix + ".weight", std::move(*codes)));
    // AutoGPTQ gives every module a bias, which is zeros where the model has none.
    if (const auto bias = tensors.find(prefix + ".bias"); bias != tensors.end())
      bias->second.is_spare = std::ranges::all_of(bias->second.to_floats(), [](float value) { return value == 0; });
  }
}

}  // namespace outrider
