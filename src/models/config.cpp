#include "models/config.h"

#include <algorithm>
#include <optional>
#include <regex>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/names.h"
#include "models/layers/rope_settings.h"

namespace outrider {
namespace {

constexpr int kAssumedContext = 2048;
constexpr double kLongestContext = 1 << 26;

std::optional<int> trained_length(const Settings& config) {
  std::optional<int> length;
  for (const char* key : {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"}) {
    if (config.has(key)) length = std::min(config.size(key), length.value_or(config.size(key)));
  }
  return length;
}

}  // namespace

Settings read_model_config(const std::filesystem::path& folder) {
  if (gguf::is_file(folder)) return gguf::ModelFile(folder).config();
  if (!std::filesystem::exists(folder / "config.json")) {
    if (std::filesystem::exists(folder / "adapter_config.json")) {
      fail("{} holds a LoRA adapter, not a model; serve the adapter's base model", folder.string());
    }
    fail("{} has no config.json; give the folder or Hub id of a model in the Transformers format", folder.string());
  }
  // Python writes the open end of Mamba's time_step_limit so, although JSON has no such number.
  static const std::regex kOpenEnd(R"(Infinity(?=\s{0,64}\]))");
  const std::filesystem::path path = folder / "config.json";
  return Settings::parse(std::regex_replace(read_text_file(path), kOpenEnd, "null"), path.string());
}

int context_limit(const Settings& config) {
  double length = trained_length(config).value_or(kAssumedContext);
  const RopeSettings rope = read_rope_settings(config);
  // Gemma 3 states its length with the scaling counted in.
  const bool is_final = config.text("model_type").value_or("").starts_with("gemma3");
  if (rope.type == "yarn") {
    length = rope.original_length * rope.factor();
  } else if ((rope.type == "linear" && !is_final) || rope.type == "dynamic") {
    length *= rope.factor();
  }
  return static_cast<int>(std::clamp(length, 1.0, kLongestContext));
}

int default_context(const Settings& config) {
  int length = context_limit(config);
  for (const RopeSettings& rope : {read_rope_settings(config), read_sliding_rope_settings(config)}) {
    if (rope.type == "longrope") length = std::min(length, rope.original_length);
    if (rope.type == "dynamic") length = std::min(length, rope.trained_length);
  }
  return length;
}

DType choose_dtype(const Settings& config, std::string_view requested) {
  if (requested == "bfloat16") return DType::kBFloat16;
  if (requested == "float16" || requested == "half") return DType::kFloat16;
  if (requested == "float32" || requested == "float") return DType::kFloat32;
  if (requested != "auto") fail("unknown dtype \"{}\"; choose auto, bfloat16, float16 or float32", requested);
  const std::string stored = config.text("dtype").value_or(config.text("torch_dtype").value_or(""));
  return stored == "float16" ? DType::kFloat16 : DType::kBFloat16;
}

float read_cap(const Settings& config, std::string_view key) {
  return config.has(key) ? static_cast<float>(config.positive(key)) : 0;
}

Activation read_activation(const Settings& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.text(key).value_or(std::string(fallback));
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "relu") return Activation::kRelu;
  if (name == "relu2") return Activation::kReluSquared;
  if (name == "gelu" || name == "gelu_python") return Activation::kGelu;
  for (const char* form : {"gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"}) {
    if (name == form) return Activation::kGeluTanh;
  }
  fail("{} asks for the {} \"{}\"; only silu, relu, relu2, gelu and its tanh forms are supported", config.origin(), key,
       name);
}

}  // namespace outrider
