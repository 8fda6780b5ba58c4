#include "text/tokenizer/settings.h"

#include <charconv>

#include "base/files.h"
#include "text/tokenizer/json_fields.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

// Calls read(object) if the file exists.
template <typename Read>
void read_if_present(const std::filesystem::path& path, Read read) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return;
  const Json object = read_json_file(path);
  naming_file(path, [&] {
    if (!object.is_object()) fail("it must hold a JSON object");
    read(object);
  });
}

// From a tokenizer_class or a model_type.
Family family_of(std::string_view name) {
  if (name.starts_with("Qwen2") || name.starts_with("qwen")) return Family::kQwen2;
  if (name.starts_with("GPT") || name.starts_with("gpt")) return Family::kGpt2;
  if (name.starts_with("Llama") || name == "llama" || name == "mistral") return Family::kLlama;
  return Family::kOther;
}

void read_special_tokens(const Json& object, bool overrides, Settings& settings) {
  const auto add = [&](const Json& value) {
    if (!value.is_string() && !value.is_object()) return std::string();
    return settings.special_tokens.emplace_back(read_added_token(value, true)).content;
  };
  for (const auto& [name, role] : {std::pair{"bos_token", &settings.bos_token}, {"eos_token", &settings.eos_token}}) {
    if (object.contains(name) && (overrides || !role->has_value())) *role = add(member(object, name));
  }
  if (!overrides) return;
  for (const char* name : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) add(member(object, name));
  for (const char* name : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& value : member(object, name)) add(value);
  }
}

void read_added_tokens_decoder(const Json& tokens, Settings& settings) {
  if (!tokens.is_object()) fail("\"added_tokens_decoder\" must be an object");
  for (const auto& [key, value] : tokens.get_ref<const Json::object_t&>()) {
    std::int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) fail("\"{}\" is not a token id", key);
    settings.added_tokens.push_back(read_added_token(value, false));
    settings.added_tokens.back().id = checked_token_id(id);
  }
}

void read_switches(const Json& config, Settings& settings) {
  settings.add_prefix_space = optional_field<bool>(config, "add_prefix_space");
  settings.add_bos_token = optional_field<bool>(config, "add_bos_token").value_or(false);
  settings.add_eos_token = optional_field<bool>(config, "add_eos_token").value_or(false);
  settings.legacy = optional_field<bool>(config, "legacy").value_or(true);
  settings.split_special_tokens = optional_field<bool>(config, "split_special_tokens").value_or(false);
  settings.bert = {.parts_ideographs = optional_field<bool>(config, "tokenize_chinese_chars").value_or(true),
                   .lowers = optional_field<bool>(config, "do_lower_case").value_or(true),
                   .strips_accents = optional_field<bool>(config, "strip_accents")};
}

// The older list, which gives only ids.
void read_added_token_ids(const Json& ids, Settings& settings) {
  for (const auto& [content, id] : ids.get_ref<const Json::object_t&>()) {
    settings.unflagged_tokens.push_back({.content = content, .id = read_token_id(id), .normalized = true});
  }
}

}  // namespace

AddedToken read_added_token(const Json& value, bool special) {
  if (value.is_string()) return {.content = value.get<std::string>(), .special = special, .normalized = !special};
  special = special || optional_field<bool>(value, "special").value_or(false);
  return {.content = required_field<std::string>(value, "content"),
          .special = special,
          .normalized = optional_field<bool>(value, "normalized").value_or(!special),
          .single_word = optional_field<bool>(value, "single_word").value_or(false),
          .lstrip = optional_field<bool>(value, "lstrip").value_or(false),
          .rstrip = optional_field<bool>(value, "rstrip").value_or(false)};
}

void read_added_tokens(const std::filesystem::path& folder, Settings& settings) {
  read_if_present(folder / "added_tokens.json", [&](const Json& ids) { read_added_token_ids(ids, settings); });
}

Settings read_settings(const std::filesystem::path& folder) {
  Settings settings;
  std::optional<std::string> family;
  bool complete = false;  // A configuration that lists its added tokens supersedes the two older files.
  read_if_present(folder / "tokenizer_config.json", [&](const Json& config) {
    family = optional_field<std::string>(config, "tokenizer_class");
    read_switches(config, settings);
    read_special_tokens(config, true, settings);
    const Json& tokens = member(config, "added_tokens_decoder");
    complete = !tokens.is_null();
    if (complete) read_added_tokens_decoder(tokens, settings);
  });
  read_if_present(folder / "special_tokens_map.json",
                  [&](const Json& map) { read_special_tokens(map, !complete, settings); });
  if (!complete) read_added_tokens(folder, settings);
  read_if_present(folder / "sentence_bert_config.json", [&](const Json& config) {
    settings.lowers_first = optional_field<bool>(config, "do_lower_case").value_or(false);
  });
  if (!family) {
    read_if_present(folder / "config.json",
                    [&](const Json& config) { family = optional_field<std::string>(config, "model_type"); });
  }
  settings.family = family_of(family.value_or(""));
  return settings;
}

}  // namespace outrider::tokenization
