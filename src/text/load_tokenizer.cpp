#include "text/load_tokenizer.h"

#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/names.h"
#include "text/tokenizer/readers.h"

namespace outrider {
namespace {

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

tokenization::Pipeline read_pipeline(const std::filesystem::path& folder, tokenization::Settings& settings) {
  if (gguf::is_file(folder)) {
    const Settings metadata = gguf::read_header(folder).metadata;
    return tokenization::naming_file(folder, [&] { return tokenization::read_gguf(metadata, settings); });
  }
  if (const auto path = folder / "tokenizer.json"; is_file(path)) return tokenization::read_tokenizer_json(path);
  if (const auto path = folder / "tokenizer.model"; is_file(path)) {
    const std::string content = read_file(path);
    return tokenization::naming_file(path, [&] {
      return tokenization::is_tiktoken(content) ? tokenization::read_tiktoken(content, settings)
                                                : tokenization::read_sentencepiece(content, settings);
    });
  }
  if (const auto path = folder / "tekken.json"; is_file(path)) return tokenization::read_tekken(path);
  if (const auto path = folder / "tiktoken.model"; is_file(path)) {
    const std::string content = read_file(path);
    return tokenization::naming_file(path, [&] { return tokenization::read_kimi_tiktoken(content); });
  }
  if (const auto path = folder / "vocab.txt"; is_file(path)) return tokenization::read_word_pieces(path, settings);
  return tokenization::read_vocab_and_merges(folder / "vocab.json", folder / "merges.txt", settings);
}

}  // namespace

bool has_tokenizer(const std::filesystem::path& folder) {
  return gguf::is_file(folder) || is_file(folder / "tokenizer.json") || is_file(folder / "tokenizer.model") ||
         is_file(folder / "tekken.json") || is_file(folder / "tiktoken.model") || is_file(folder / "vocab.txt") ||
         (is_file(folder / "vocab.json") && is_file(folder / "merges.txt"));
}

std::unique_ptr<const Tokenizer> load_tokenizer(const std::filesystem::path& folder,
                                                const std::filesystem::path& additions) {
  if (!has_tokenizer(folder)) {
    fail(
        "{} has no tokenizer.json, tokenizer.model, tekken.json, tiktoken.model, vocab.txt, or vocab.json with "
        "merges.txt; add one, or name a model that has one with --tokenizer",
        folder.string());
  }
  tokenization::Settings settings = tokenization::read_settings(folder);
  if (!additions.empty()) tokenization::read_added_tokens(additions, settings);
  tokenization::Pipeline pipeline = read_pipeline(folder, settings);
  return tokenization::naming_file(folder, [&] { return tokenization::make_tokenizer(std::move(pipeline), settings); });
}

}  // namespace outrider
