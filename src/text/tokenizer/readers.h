#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/settings.h"
#include "text/tokenizer/pipeline.h"

// One reader for each file format. Those that take a path name it in their errors.
namespace outrider::tokenization {

Pipeline read_tokenizer_json(const std::filesystem::path& path);
Pipeline read_vocab_and_merges(const std::filesystem::path& vocab, const std::filesystem::path& merges,
                               const Settings& settings);
Pipeline read_word_pieces(const std::filesystem::path& path, const Settings& settings);
Pipeline read_sentencepiece(const std::string& content, const Settings& settings);
Pipeline read_tiktoken(std::string_view content, const Settings& settings);
Pipeline read_kimi_tiktoken(std::string_view content);
Pipeline read_tekken(const std::filesystem::path& path);
bool is_tiktoken(std::string_view content);
// The metadata holds the settings too.
Pipeline read_gguf(const outrider::Settings& metadata, Settings& settings);

// All but the model, as the family's convention has it.
Pipeline byte_level_pipeline(Family family, const Settings& settings);
// All but the model, for a byte-level one. Each pattern cuts the words that the one before it left.
Pipeline splitting_at(std::initializer_list<std::string_view> patterns);
Pipeline kimi_pipeline();
// `adds_space` says that encoding puts a space before the text, which this takes off again.
Decoder sentencepiece_decoder(bool adds_space);
// For formats that list no merges: any two tokens that spell a third merge into it, lowest id first.
std::vector<Merge> implied_merges(const Vocabulary& vocabulary);
// As tiktoken has it: with those merges, and a word that is in the vocabulary taken whole.
std::unique_ptr<const Model> make_ranked_bpe(Vocabulary vocabulary);
// Returns whether the text is Base64.
bool decode_base64(std::string_view text, std::string& bytes);

// Returns read(), and adds the path to any Error that it throws.
template <typename Read>
auto naming_file(const std::filesystem::path& path, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("cannot load the tokenizer from {}: {}. Fetch the model's files again, or name another with --tokenizer",
         path.string(), error.what());
  }
}

}  // namespace outrider::tokenization
