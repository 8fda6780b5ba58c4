#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/vocabulary.h"
#include "checkpoint/model_source.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"

namespace outrider::server::routes {
namespace {

namespace fs = std::filesystem;

// The engine has fetched it, so this needs no network.
fs::path tokenizer_folder(const EngineOptions& options) {
  const bool is_models_own = options.tokenizer.empty() && options.tokenizer_revision.empty();
  const SourceOptions source{is_models_own ? options.revision : options.tokenizer_revision, options.download_dir,
                             options.hf_token, !is_models_own};
  return ModelSource(options.tokenizer.empty() ? options.model : options.tokenizer, source).folder();
}

bool is_file(const fs::path& path) {
  std::error_code ignored;  // Jinja source is no valid path.
  return fs::is_regular_file(path, ignored);
}

// A token is stored either as its text, or as an object that has the text as its content.
void flatten_tokens(Json& value) {
  if (value.is_object() && value.contains("content")) {
    value = Json(value["content"]);
  } else if (value.is_structured()) {
    for (Json& member : value) flatten_tokens(member);
  }
}

Json read_settings(const EngineOptions& options) {
  const fs::path folder = tokenizer_folder(options);
  const fs::path config = folder / "tokenizer_config.json";
  Json settings = is_file(config) ? read_json_file(config) : Json::object();
  if (gguf::is_file(folder)) {
    const Settings metadata = gguf::read_header(folder).metadata;
    settings = gguf::special_tokens(metadata);
    if (const auto own = gguf::chat_templates(metadata); own.contains("default"))
      settings["chat_template"] = own.at("default");
  }
  for (Json& member : settings) flatten_tokens(member);
  for (const char* local_path : {"vocab_file", "merges_file", "tokenizer_file"}) settings.erase(local_path);
  settings.emplace("tokenizer_class", "PreTrainedTokenizerFast");

  const std::string source = options.chat_template.value_or(folder / "chat_template.jinja");
  if (is_file(source)) {
    settings["chat_template"] = read_text_file(source);
  } else if (options.chat_template) {
    settings["chat_template"] = source;
  }
  return settings;
}

}  // namespace

void tokenizer_info(const Service& service, const Call& call) {
  if (!service.options.enable_tokenizer_info_endpoint) {
    throw ApiError(404, "Not Found", "", "/tokenizer_info is served only with --enable-tokenizer-info-endpoint");
  }
  call.respond(
      json_response(read_settings(service.engine_options).dump(-1, ' ', false, Json::error_handler_t::replace)));
}

}  // namespace outrider::server::routes
