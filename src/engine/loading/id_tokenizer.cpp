#include "engine/loading/id_tokenizer.h"

#include <string>
#include <vector>

#include "base/error.h"

namespace outrider {
namespace {

class IdTokenizer : public Tokenizer {
 public:
  explicit IdTokenizer(int vocab_size) {
    for (int token = 0; token < vocab_size; ++token) pieces_.push_back("<" + std::to_string(token) + ">");
  }

  std::vector<TokenId> encode(std::string_view text, bool /*add_special_tokens*/) const override {
    std::vector<TokenId> tokens;
    for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte) % vocab_size());
    return tokens;
  }

  std::string decode(std::span<const TokenId> tokens, const DecodeOptions& /*options*/) const override {
    std::string text;
    for (const TokenId token : tokens) text += piece(token);
    return text;
  }

  int vocab_size() const override { return static_cast<int>(pieces_.size()); }
  std::string_view piece(TokenId token) const override {
    return token >= 0 && token < vocab_size() ? pieces_[token] : std::string_view();
  }
  std::string_view bytes(TokenId token) const override { return piece(token); }
  std::optional<TokenId> find(std::string_view /*piece*/) const override { return {}; }
  bool is_special(TokenId /*token*/) const override { return false; }
  std::optional<TokenId> bos_token() const override { return {}; }
  std::optional<TokenId> eos_token() const override { return {}; }

 private:
  std::vector<std::string> pieces_;
};

constexpr std::string_view kAbsent = "needs a tokenizer, and the server was started with --skip-tokenizer-init";

class AbsentTokenizer final : public IdTokenizer {
 public:
  using IdTokenizer::IdTokenizer;

  std::vector<TokenId> encode(std::string_view /*text*/, bool /*add_special_tokens*/) const override {
    reject("prompt", "Text {}. Send token ids to /v1/completions.", kAbsent);
  }

  std::string decode(std::span<const TokenId> /*tokens*/, const DecodeOptions& /*options*/) const override {
    reject("tokens", "Turning ids into text {}.", kAbsent);
  }

  bool is_special(TokenId /*token*/) const override { return true; }
};

}  // namespace

std::unique_ptr<const Tokenizer> make_id_tokenizer(int vocab_size) { return std::make_unique<IdTokenizer>(vocab_size); }

std::unique_ptr<const Tokenizer> make_absent_tokenizer(int vocab_size) {
  return std::make_unique<AbsentTokenizer>(vocab_size);
}

void require_no_text(const SamplingParams& params) {
  if (!params.stop.empty()) reject("stop", "stop {}. Use stop_token_ids.", kAbsent);
  if (!params.bad_words.empty()) reject("bad_words", "bad_words {}. Use logit_bias.", kAbsent);
  if (params.structured_output) reject("structured_outputs", "Structured output {}.", kAbsent);
}

}  // namespace outrider
