#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/token.h"

namespace outrider {

struct DecodeOptions {
  bool skip_special_tokens = true;
  bool spaces_between_special_tokens = true;
};

// The special tokens that go around a text, or around a pair of texts.
struct TextFrame {
  std::vector<TokenId> before;
  std::vector<TokenId> between;
  std::vector<TokenId> after;
  bool marks_second = false;  // Whether the second text, and what follows it, has the token type 1.

  int size() const { return static_cast<int>(before.size() + between.size() + after.size()); }
};

// Converts between text and token ids as Transformers does. Every method is safe to call from any thread.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const = 0;
  virtual TextFrame frame(bool /*of_pair*/) const { return {}; }
  // Always valid UTF-8: bytes that form no character become U+FFFD. Ids that the tokenizer lacks give no text.
  virtual std::string decode(std::span<const TokenId> tokens, const DecodeOptions& options) const = 0;

  // One more than the highest id, added tokens included.
  virtual int vocab_size() const = 0;
  // The vocabulary's spelling, such as "Ġthe" or "<0x0A>". Empty for an id that the tokenizer lacks.
  virtual std::string_view piece(TokenId token) const = 0;
  // The bytes that the token adds in the middle of a text, such as " the". They may be part of a character.
  virtual std::string_view bytes(TokenId token) const = 0;
  virtual std::optional<TokenId> find(std::string_view piece) const = 0;
  virtual bool is_special(TokenId token) const = 0;
  virtual std::optional<TokenId> bos_token() const = 0;
  virtual std::optional<TokenId> eos_token() const = 0;
};

}  // namespace outrider
