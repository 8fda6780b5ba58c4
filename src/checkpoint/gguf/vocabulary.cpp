#include "checkpoint/gguf/vocabulary.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace outrider::gguf {

std::vector<double> numbers(const Settings& metadata, const std::string& key) {
  if (!metadata.has(key)) return {};
  const Json& array = metadata.json().at(key);
  if (!array.is_array() || !std::all_of(array.begin(), array.end(), [](const Json& item) { return item.is_number(); }))
    fail("\"{}\" in {} must be an array of numbers", key, metadata.origin());
  return array.get<std::vector<double>>();
}

std::map<std::string, std::string> special_tokens(const Settings& metadata) {
  const std::vector<std::string> tokens = metadata.texts("tokenizer.ggml.tokens");
  std::map<std::string, std::string> texts;
  for (const auto& [own, theirs] :
       {std::pair("bos", "bos_token"), {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}}) {
    const auto id = metadata.number(fmt::format("tokenizer.ggml.{}_token_id", own));
    if (id && *id >= 0 && *id < static_cast<double>(tokens.size()))
      texts[theirs] = tokens[static_cast<std::size_t>(*id)];
  }
  return texts;
}

std::vector<int> ending_tokens(const Settings& metadata) {
  // A file names one or two of them, and the rest are known by their spelling.
  constexpr std::string_view kEndings[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>", "<|im_end|>",
                                           "<|end|>",    "<|endoftext|>", "<end_of_turn>",   "<eos>",
                                           "<|return|>", "<|call|>",      "<turn|>",         "<|tool_response>"};
  std::vector<int> ids;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto id = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", role))) ids.push_back(*id);
  }
  const std::vector<std::string> tokens = metadata.texts("tokenizer.ggml.tokens");
  // In gpt-oss's format, it ends only one message of a reply.
  const bool has_channels = std::ranges::count(tokens, "<|return|>") > 0;
  for (int id = 0; id < std::ssize(tokens); ++id) {
    if (has_channels && tokens[id] == "<|end|>") continue;
    if (std::ranges::count(kEndings, tokens[id]) > 0 && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

std::map<std::string, std::string> chat_templates(const Settings& metadata) {
  const std::string key = "tokenizer.chat_template";
  std::map<std::string, std::string> sources;
  if (const auto source = metadata.text(key)) sources["default"] = *source;
  for (const std::string& name : metadata.keys()) {
    if (name.starts_with(key + ".")) sources[name.substr(key.size() + 1)] = metadata.text(name).value_or("");
  }
  return sources;
}

}  // namespace outrider::gguf
