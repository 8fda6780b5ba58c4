#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word.h"

namespace outrider::tokenization {

// Throws InvalidRequest for a text too long to be cut in one go, which takes about 30 bytes for each of its own.
void check_unbroken_length(std::string_view text);

// Cuts a word into the pieces of a vocabulary. Safe to use from any thread.
class Model {
 public:
  explicit Model(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}
  virtual ~Model() = default;

  virtual void encode(Word word, std::vector<TokenId>& tokens) const = 0;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  Vocabulary vocabulary_;
};

// The tokens "<0x00>" to "<0xFF>", which spell text that has no token of its own.
class ByteFallback {
 public:
  ByteFallback(const Vocabulary& vocabulary, bool enabled);

  bool covers(std::string_view bytes) const;
  TokenId token(char byte) const { return tokens_[static_cast<unsigned char>(byte)]; }

 private:
  std::array<TokenId, 256> tokens_;
};

struct Merge {
  TokenId left;
  TokenId right;
  TokenId merged;
};

struct BpeOptions {
  std::optional<std::string> unknown_piece;
  std::string continuing_subword_prefix;
  std::string end_of_word_suffix;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // A word that is in the vocabulary is that token.
};

struct WordPieceOptions {
  std::string unknown_piece = "[UNK]";
  std::string prefix = "##";       // Of the pieces after a word's first.
  std::size_t longest_word = 100;  // In characters. A longer one is unknown.
};

// `halves` holds the left and then the right piece of each merge. Throws Error if the vocabulary lacks one.
std::vector<Merge> resolve_merges(const StringList& halves, const Vocabulary& vocabulary, std::string_view prefix = {});
// Appends both halves of a merge that is spelled "left right".
void append_merge(std::string_view line, StringList& halves);

// Earlier merges apply first.
std::unique_ptr<Model> make_bpe(Vocabulary vocabulary, const std::vector<Merge>& merges, BpeOptions options);
// `scores` is indexed by id. `unknown` may be kNoToken.
std::unique_ptr<Model> make_unigram(Vocabulary vocabulary, std::vector<double> scores, TokenId unknown,
                                    bool byte_fallback);
std::unique_ptr<Model> make_word_level(Vocabulary vocabulary, std::string_view unknown_piece);
std::unique_ptr<Model> make_word_piece(Vocabulary vocabulary, WordPieceOptions options);

// Returns `unknown`, or rejects the text being encoded if that is kNoToken.
TokenId require_unknown_token(TokenId unknown);

}  // namespace outrider::tokenization
