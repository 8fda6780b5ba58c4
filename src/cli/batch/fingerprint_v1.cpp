#include "cli/batch/fingerprint_v1.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "cli/batch/file.h"
#include "cli/batch/fingerprint.h"
#include "options/model_names.h"

namespace outrider::cli::batch {
namespace {

namespace fs = std::filesystem;

bool defines_model(const fs::path& file) {
  const std::string name = file.filename();
  return name.ends_with("config.json") || name.ends_with(".safetensors") || name.ends_with(".bin") ||
         name.ends_with(".pt") || name.ends_with(".gguf");
}

std::uint64_t fingerprint_samples(const fs::path& path) {
  constexpr std::uint64_t kSamples = 64;
  constexpr std::uint64_t kSampleBytes = 4096;
  const File file(path, O_RDONLY);
  const std::uint64_t size = file.status().st_size;
  std::uint64_t print = fingerprint(path.filename().string(), size);
  for (std::uint64_t i = 0; i < kSamples; ++i)
    print = fingerprint(file.read({size / kSamples * i, kSampleBytes}), print);
  return print;
}

std::uint64_t fingerprint_source(const std::string& model) {
  std::error_code ignored;
  if (fs::is_regular_file(model, ignored)) return fingerprint_samples(model);
  if (!fs::is_directory(model, ignored)) return fingerprint(model);
  std::uint64_t print = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(model)) {
    if (defines_model(entry) && entry.is_regular_file()) print += fingerprint_samples(entry);
  }
  return print;
}

}  // namespace

std::uint64_t fingerprint_model_v1(const Configuration& config) {
  const EngineOptions& engine = config.engine;
  const ServerOptions& server = config.server;
  // Version 1 was written without redirects, so its answers are not those of a model that a name now leads to.
  std::uint64_t print = fingerprint_source(redirect_model(engine.model));
  for (const std::string& value : {engine.revision,
                                   engine.tokenizer,
                                   engine.tokenizer_revision,
                                   engine.load_format,
                                   engine.dtype,
                                   engine.quantization,
                                   engine.kv_cache_dtype,
                                   engine.hf_config_path,
                                   engine.hf_overrides,
                                   engine.rope_scaling,
                                   fmt::format("{} {} {}", engine.rope_theta.value_or(0), engine.disable_sliding_window,
                                               engine.skip_tokenizer_init),
                                   engine.chat_template.value_or(""),
                                   engine.chat_template_content_format,
                                   engine.generation_config,
                                   engine.override_generation_config,
                                   engine.seed ? std::to_string(*engine.seed) : "",
                                   engine.logprobs_mode,
                                   engine.speculation.acceptance_method,
                                   server.default_chat_template_kwargs,
                                   server.tool_call_parser,
                                   server.reasoning_parser})
    print = fingerprint(value, print);
  for (const std::string& adapter : server.lora_modules) print = fingerprint(adapter, print);
  for (const std::string& value : {server.tool_strict_level, server.anthropic_disabled_thinking_effort,
                                   server.reasoning_start_str, server.reasoning_end_str}) {
    if (!value.empty() && value != "auto") print = fingerprint(value, print);
  }
  return print;
}

}  // namespace outrider::cli::batch
