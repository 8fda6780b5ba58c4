#include "checkpoint/quantized/gather.h"

#include <algorithm>

#include "checkpoint/quantized/module.h"
#include "checkpoint/quantized/mxfp4.h"

namespace outrider {
namespace {

// Activations and the cache get their scales as they are computed.
constexpr std::string_view kUnusedScales[] = {
    "input_scale",  "input_zero_point", "output_scale",     "output_zero_point", "q_scale",
    "k_scale",      "v_scale",          "kv_scale",         "prob_scale",        "q_zero_point",
    "k_zero_point", "v_zero_point",     "activation_scale", "act_scale",         "input_scale_ub"};

// DeepSeek-V4's modules have E4M3 weights, or MXFP4's codes in bytes. Other modules have tensors of the name too.
std::optional<CodedMatrix> read_deepseek(quantized::Module& module, const QuantizationScheme& scheme,
                                         const TensorMap& tensors, const std::string& prefix) {
  const auto weight = tensors.find(prefix + ".weight");
  if (weight == tensors.end() || is_plain_float(weight->second.dtype)) return {};
  if (weight->second.dtype != DType::kInt8 && weight->second.dtype != DType::kUInt8)
    return read_bytes(module, scheme, "scale");
  HostTensor codes = module.take("weight");
  const HostTensor scales = module.take("scale");
  if (scales.shape.size() != 2 || scales.elements() == 0) module.refuse(scales, "is not a matrix");
  module.require_shape(codes, {scales.shape[0], scales.shape[1] * kMxfp4Group / 2});
  codes.dtype = DType::kUInt8;
  return read_mxfp4(codes, scales);
}

// `suffix` is that of a tensor of the module. One of them marks each format.
std::optional<CodedMatrix> read_module(quantized::Module& module, std::string_view suffix,
                                       const QuantizationScheme& scheme, const quantized::Columns& columns,
                                       bool is_packed) {
  using Method = QuantizationScheme::Method;
  if (suffix == "qweight" && scheme.method == Method::kGptq) return read_gptq(module, scheme, columns);
  if (suffix == "qweight" && scheme.method == Method::kAwq) return read_awq(module, scheme, columns);
  if (suffix != "weight_scale" && suffix != "weight_scale_inv") return {};
  return is_packed ? read_packed(module, scheme) : read_bytes(module, scheme, suffix);
}

}  // namespace

void gather_quantized_modules(const QuantizationScheme& scheme, std::string_view origin, TensorMap& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  const auto columns = std::make_shared<ColumnReader>();
  for (const std::string& name : names) {
    const std::size_t dot = name.rfind('.');
    if (dot == std::string::npos || !tensors.contains(name)) continue;
    const std::string prefix = name.substr(0, dot);
    const std::string suffix = name.substr(dot + 1);
    if (std::ranges::count(kUnusedScales, suffix) > 0) tensors.erase(name);
    quantized::Module module(prefix, origin, tensors);
    auto codes = suffix == "scale" && scheme.method == QuantizationScheme::Method::kFloat8
                     ? read_deepseek(module, scheme, tensors, prefix)
                     : read_module(module, suffix, scheme, columns, tensors.contains(prefix + ".weight_packed"));
    if (!codes) continue;
    tensors.insert_or_assign(prefix + ".weight", CheckpointTensor(prefix + ".weight", std::move(*codes)));
    // AutoGPTQ gives every module a bias, which is zeros where the model has none.
    if (const auto bias = tensors.find(prefix + ".bias"); bias != tensors.end())
      bias->second.is_spare = std::ranges::all_of(bias->second.to_floats(), [](float value) { return value == 0; });
  }
}

}  // namespace outrider
