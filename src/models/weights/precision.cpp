#include "models/weights/precision.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"

namespace outrider {
namespace {

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != std::string_view::npos; });
}

// The first size that needs no padding, or else the last.
int fitting_group(int inputs, std::initializer_list<int> sizes) {
  const auto* size = std::ranges::find_if(sizes, [&](int group) { return inputs % group == 0; });
  return size != sizes.end() ? *size : *std::prev(size);
}

}  // namespace

Quantization read_quantization(std::string_view name, const std::optional<QuantizationScheme>& scheme) {
  if (name.empty() || name == "none") return Quantization::kNone;
  if (name == "int8") return Quantization::kInt8;
  if (name == "int4") return Quantization::kInt4;
  // vLLM names its kernels too, as in gptq_marlin.
  const std::string_view method = name.substr(0, name.find("_marlin"));
  const bool names_float8 = method == "fp8" || method == "fbgemm_fp8" || method == "modelopt";
  if (scheme ? method == scheme->name || (names_float8 && scheme->is_float8) : method == "gguf")
    return Quantization::kNone;
  if (scheme) fail("the checkpoint is quantized with {}, not {}; leave out --quantization", scheme->name, name);
  if (name == "fp8") return Quantization::kFloat8;
  fail(
      "the checkpoint is not quantized with {}; name one that is, or choose int8, int4 or fp8, which work with any "
      "unquantized checkpoint",
      name);
}

DType read_cache_dtype(std::string_view name, DType model_dtype) {
  if (name == "auto") return model_dtype;
  if (name == "bfloat16") return DType::kBFloat16;
  if (name == "float16") return DType::kFloat16;
  if (name == "fp8" || name == "fp8_e4m3") return DType::kFloat8E4M3;
  if (name == "fp8_e5m2") return DType::kFloat8E5M2;
  if (name == "int8") return DType::kInt8;
  fail("unknown cache type \"{}\"; choose auto, bfloat16, float16, fp8, fp8_e4m3, fp8_e5m2 or int8", name);
}

std::optional<BlockFormat> choose_blocks(const Precision& precision, std::string_view name, int inputs) {
  const Quantization quantization = precision.quantization;
  const bool is_table = mentions(name, {"embed", "lm_head", "wte", "wpe"});
  if (precision.dummy_blocks && !is_table) return precision.dummy_blocks;
  if (quantization == Quantization::kNone) return {};
  if (quantization == Quantization::kFloat8) {
    if (is_table) return {};
    return BlockFormat{8, fitting_group(inputs, {128, 96, 64, 32}), false, BlockFormat::Grid::kFloat8};
  }
  const BlockFormat bytes{.bits = 8, .group = fitting_group(inputs, {128, 96, 64, 32})};
  if (quantization == Quantization::kInt8 || mentions(name, {"wpe"})) return bytes;
  // For their size, these matrices cost the most quality at four bits.
  const int bits =
      mentions(name, {"embed_tokens", "embeddings", "embed_in", "embed_out", "lm_head", "wte"})                     ? 6
      : mentions(name, {"q_proj", "q_a_proj", "kv_a_proj", "qkv_proj", "in_proj_qkv", "query_key_value", "c_attn"}) ? 5
                                                                                                                    : 4;
  return BlockFormat{bits, fitting_group(inputs, {64, 32}), true};
}

}  // namespace outrider
