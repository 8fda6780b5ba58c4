#include "text/tokenizer/model.h"

#include "base/error.h"

namespace outrider::tokenization {

ByteFallback::ByteFallback(const Vocabulary& vocabulary, bool enabled) : tokens_() {
  for (std::size_t byte = 0; byte < tokens_.size(); ++byte) {
    tokens_[byte] = enabled ? vocabulary.find(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
}

bool ByteFallback::covers(std::string_view bytes) const {
  return std::all_of(bytes.begin(), bytes.end(), [this](char byte) { return token(byte) != kNoToken; });
}

void check_unbroken_length(std::string_view text) {
  constexpr std::size_t kMostMebibytes = 8;
  if (text.size() > kMostMebibytes << 20)
    reject("prompt", "the text runs for more than {} MiB without a break between words", kMostMebibytes);
}

TokenId require_unknown_token(TokenId unknown) {
  if (unknown == kNoToken)
    reject("prompt", "the text is outside the tokenizer's vocabulary, which has no unknown token");
  return unknown;
}

}  // namespace outrider::tokenization
