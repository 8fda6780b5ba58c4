#include "text/chat/template_files.h"

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/vocabulary.h"
#include "text/chat/built_in_templates.h"
#include "text/chat/json_value.h"

namespace outrider::chat {
namespace {

namespace fs = std::filesystem;
using jinja::Dict;
using jinja::Value;
using Sources = std::map<std::string, std::string>;

// A missing file is an empty object.
Value read_object(const fs::path& path) {
  if (!fs::exists(path)) return Dict();
  Value object = read_value(path);
  if (!object.is_dict()) fail("{} must hold a JSON object", path.string());
  return object;
}

Sources read_jinja_files(const fs::path& folder) {
  Sources sources;
  if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path)) sources["default"] = read_text_file(path);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".jinja") sources[path.stem()] = read_text_file(path);
  }
  return sources;
}

Sources sources_in(const Value& config, const fs::path& path) {
  const Value entry = member(config, "chat_template");
  Sources sources;
  const auto add = [&](const Value& name, const Value& source) {
    if (!name.is_string() || !source.is_string()) {
      fail("chat_template in {} must be a string, or a list of objects with a name and a template", path.string());
    }
    sources[name.string()] = source.string();
  };
  if (entry.is_list()) {
    for (const Value& named : entry.items()) add(member(named, "name"), member(named, "template"));
  } else if (entry.is_dict()) {
    for (const auto& [name, source] : entry.dict()) add(name, source);
  } else if (!entry.is_none()) {
    add("default", entry);
  }
  return sources;
}

std::string model_type_of(const fs::path& folder) {
  if (gguf::is_file(folder)) return std::string(gguf::find_architecture(gguf::read_header(folder)).model_type);
  return std::string(text_at(read_object(folder / "config.json"), "model_type"));
}

Sources built_in_sources(const fs::path& folder) try {
  const std::optional<std::string> source = built_in_template(model_type_of(folder));
  return source ? Sources{{"default", *source}} : Sources();
} catch (const Error&) {
  return {};  // The model's own reader judges that file, and takes Python's Infinity in it.
}

// A token is a string, or an object with the string as its content.
void add_special_tokens(const Value& config, Dict& tokens) {
  if (!config.is_dict()) return;
  for (const auto& [name, token] : config.dict()) {
    const Value text = token.is_dict() ? member(token, "content") : token;
    if (name.string().ends_with("_token") && text.is_string()) tokens.set(name, text);
  }
}

Dict read_special_tokens(const fs::path& folder, const Value& config) {
  Dict tokens;
  // The older file wins only in a folder that predates added_tokens_decoder. Elsewhere it fills gaps.
  const Value legacy = read_object(folder / "special_tokens_map.json");
  add_special_tokens(legacy, tokens);
  add_special_tokens(config, tokens);
  add_special_tokens(member(config, "extra_special_tokens"), tokens);
  add_special_tokens(member(config, "model_specific_special_tokens"), tokens);
  if (member(config, "added_tokens_decoder").is_none()) add_special_tokens(legacy, tokens);
  return tokens;
}

TemplateFiles read_gguf(const fs::path& path) {
  const Settings metadata = gguf::read_header(path).metadata;
  TemplateFiles files{gguf::chat_templates(metadata)};
  if (files.sources.empty()) files.sources = built_in_sources(path);
  for (const auto& [role, text] : gguf::special_tokens(metadata)) files.special_tokens.set(Value(role), Value(text));
  return files;
}

}  // namespace

TemplateFiles read_template_files(const fs::path& folder) {
  if (gguf::is_file(folder)) return read_gguf(folder);
  const fs::path config_path = folder / "tokenizer_config.json";
  const fs::path processor_path = folder / "chat_template.json";
  const Value config = read_object(config_path);
  Sources sources = read_jinja_files(folder);
  if (sources.empty()) sources = sources_in(config, config_path);
  if (sources.empty()) sources = sources_in(read_object(processor_path), processor_path);
  if (sources.empty()) sources = built_in_sources(folder);
  return {std::move(sources), read_special_tokens(folder, config)};
}

}  // namespace outrider::chat
