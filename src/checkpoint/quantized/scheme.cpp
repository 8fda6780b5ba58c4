#include "checkpoint/quantized/scheme.h"

#include <algorithm>

#include "base/error.h"
#include "base/lower_case.h"

namespace outrider {
namespace {

using Method = QuantizationScheme::Method;
using ZeroBias = QuantizationScheme::ZeroBias;

[[noreturn]] void refuse(const Settings& settings, std::string_view what) {
  fail(
      "{} describes a checkpoint quantized with {}, which is not supported; use the model's GPTQ, AWQ, FP8, W4A16, "
      "W8A8, GGUF or unquantized release",
      settings.origin(), what);
}

std::string lowercase_text(const Settings& settings, std::string_view key, std::string_view fallback) {
  return lower_case(settings.text(key).value_or(std::string(fallback)));
}

int group_size(const Settings& settings) {
  return std::max(settings.integer("group_size").value_or(settings.integer("q_group_size").value_or(0)), 0);
}

void read_block(const Settings& settings, std::string_view key, QuantizationScheme& scheme) {
  if (!settings.has(key)) return;
  const std::vector<int> sides = settings.integers(key);
  if (sides.size() != 2 || std::ranges::min(sides) < 1) fail("\"{}\" in {} must be two sizes", key, settings.origin());
  scheme.block_outputs.push_back(sides[0]);
  scheme.groups.push_back(sides[1]);
}

bool is_by_gptq_model(const Settings& settings) {
  const std::vector<std::string> tools = settings.child("meta").value_or(Settings()).texts("quantizer");
  return std::ranges::any_of(tools, [](const std::string& tool) { return lower_case(tool).starts_with("gptqmodel"); });
}

QuantizationScheme read_gptq(const Settings& settings) {
  const std::string format = lowercase_text(settings, "checkpoint_format", lowercase_text(settings, "format", "gptq"));
  if (format != "gptq" && format != "gptq_v2") refuse(settings, fmt::format("GPTQ in the format \"{}\"", format));
  if (settings.is_set("is_marlin_format")) refuse(settings, "GPTQ in the format \"marlin\"");
  // GPTQModel's: a transform of the inputs at run time, and a correction in files of its own.
  for (const char* key : {"rotation", "adapter"}) {
    if (settings.is_set(key)) refuse(settings, fmt::format("GPTQ's {}", key));
  }
  if (const std::string word = lowercase_text(settings, "pack_dtype", "int32"); !word.ends_with("int32"))
    refuse(settings, fmt::format("GPTQ of the pack_dtype {}", word));
  const int bits = settings.size("bits");
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) refuse(settings, fmt::format("GPTQ of {} bits", bits));
  return {.method = Method::kGptq,
          .name = "gptq",
          .bits = {bits},
          .groups = {group_size(settings)},
          .ignores_zeros = settings.flag("sym").value_or(false) && !settings.is_set("dynamic"),
          .zero_bias = format != "gptq"             ? ZeroBias::kNone
                       : is_by_gptq_model(settings) ? ZeroBias::kByWord
                                                    : ZeroBias::kByCode};
}

QuantizationScheme read_awq(const Settings& settings) {
  // AutoAWQ has the first name for the layout, and GPTQModel the others.
  for (const char* key : {"version", "checkpoint_format", "format"}) {
    if (const std::string version = lowercase_text(settings, key, "gemm"); version != "gemm")
      refuse(settings, fmt::format("AWQ of the {} \"{}\"", key, version));
  }
  if (lowercase_text(settings, "backend", "") == "llm-awq") refuse(settings, "AWQ of the backend \"llm-awq\"");
  if (!settings.flag("zero_point").value_or(true)) refuse(settings, "AWQ without a zero_point");
  const int bits = settings.size(settings.has("w_bit") ? "w_bit" : "bits");
  if (bits != 4) refuse(settings, fmt::format("AWQ of {} bits", bits));
  return {.method = Method::kAwq, .name = "awq", .bits = {bits}, .groups = {group_size(settings)}};
}

QuantizationScheme read_float8(const Settings& settings) {
  if (const std::string format = lowercase_text(settings, "fmt", "e4m3"); format != "e4m3" && format != "float8_e4m3fn")
    refuse(settings, fmt::format("FP8 of the fmt \"{}\"", format));
  if (const std::string experts = lowercase_text(settings, "expert_dtype", "fp8"); experts != "fp8" && experts != "fp4")
    refuse(settings, fmt::format("the expert_dtype \"{}\"", experts));
  QuantizationScheme scheme{.method = Method::kFloat8, .name = "fp8", .bits = {8}, .is_float8 = true};
  read_block(settings, "weight_block_size", scheme);
  return scheme;
}

// NVIDIA's FP8 has the usual tensors. Its own file has the settings one level down.
QuantizationScheme read_model_optimizer(const Settings& settings) {
  const std::string algorithm = settings.child("quantization").value_or(settings).text("quant_algo").value_or("");
  if (algorithm != "FP8" && algorithm != "FP8_PER_CHANNEL_PER_TOKEN")
    refuse(settings, fmt::format("ModelOpt's quant_algo \"{}\"", algorithm));
  return read_float8(settings);
}

void check_compression(const Settings& settings) {
  constexpr std::string_view kFormats[] = {
      "pack-quantized",  "int-quantized", "float-quantized", "naive-quantized", "mxfp8-quantized",
      "mixed-precision", "dense"};
  if (const std::string format = settings.text("format").value_or("dense"); std::ranges::count(kFormats, format) == 0)
    refuse(settings, fmt::format("compressed-tensors in the format \"{}\"", format));
}

void add_weight_settings(const Settings& weights, QuantizationScheme& scheme) {
  const int bits = weights.size("num_bits", 8);
  const std::string type = lowercase_text(weights, "type", "int");
  scheme.is_float8 = type == "float";
  if (scheme.is_float8 ? bits != 8 : type != "int" || bits > 8)
    refuse(weights, fmt::format("the type {} and num_bits {}", type, bits));
  if (scheme.is_float8 && !weights.flag("symmetric").value_or(true)) refuse(weights, "floats that are not symmetric");
  if (lowercase_text(weights, "strategy", "") == "tensor_group") refuse(weights, "the strategy tensor_group");
  scheme.bits.push_back(bits);
  if (weights.has("group_size")) scheme.groups.push_back(group_size(weights));
  read_block(weights, "block_structure", scheme);
}

QuantizationScheme read_compressed_tensors(const Settings& settings) {
  check_compression(settings);
  if (const auto sparsity = settings.child("sparsity_config")) check_compression(*sparsity);
  if (settings.is_set("transform_config")) refuse(settings, "compressed-tensors' transform_config");
  QuantizationScheme scheme{.method = Method::kCompressedTensors, .name = "compressed-tensors"};
  const Settings groups = settings.child("config_groups").value_or(Settings());
  for (const std::string& name : groups.keys()) {
    const Settings group = groups.child(name).value_or(Settings());
    check_compression(group);
    const auto weights = group.child("weights");
    if (!weights) continue;
    const bool is_dense = group.text("format").value_or(settings.text("format").value_or("")) == "dense";
    if (is_dense && settings.text("quantization_status") != "compressed")
      refuse(settings,
             "compressed-tensors' scales beside weights that were saved uncompressed, in the format \"dense\"");
    add_weight_settings(*weights, scheme);
  }
  return scheme;
}

QuantizationScheme read_method(const Settings& settings, std::string_view fallback) {
  const std::string method = lowercase_text(settings, "quant_method", fallback);
  if (method == "gptq") return read_gptq(settings);
  if (method == "awq") return read_awq(settings);
  if (method == "fp8" || method == "fbgemm_fp8") return read_float8(settings);
  if (method == "modelopt") return read_model_optimizer(settings);
  if (method == "compressed-tensors" || method == "compressed_tensors") return read_compressed_tensors(settings);
  // Only gpt-oss has it, and reads its stacked experts itself.
  if (method == "mxfp4") return {.method = Method::kMxfp4, .name = "mxfp4", .bits = {5}, .groups = {32}};
  if (method != "gguf") refuse(settings, fmt::format("\"{}\"", method));
  return {
      .method = Method::kGguf, .name = "gguf", .bits = {settings.size("bits", 8)}, .groups = {group_size(settings)}};
}

}  // namespace

BlockFormat QuantizationScheme::typical_format() const {
  if (is_float8) return {8, 128, false, BlockFormat::Grid::kFloat8};
  const int width = bits.empty() ? 0 : bits.back();
  const int group = groups.empty() ? 0 : groups.back();
  return {width > 6 ? 8 : std::max(width, 4), group == 32 || group == 64 ? group : 128};
}

std::optional<QuantizationScheme> read_quantization_scheme(const Settings& config,
                                                           const std::filesystem::path& folder) {
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (config.is_set(key)) return read_method(*config.child(key), "an unnamed method");
  }
  for (const auto& [file, method] : {std::pair("quantize_config.json", "gptq"),
                                     {"quant_config.json", "awq"},
                                     {"hf_quant_config.json", "modelopt"}}) {
    if (std::error_code ignored; std::filesystem::exists(folder / file, ignored))
      return read_method(Settings::read(folder / file), method);
  }
  return {};
}

}  // namespace outrider
