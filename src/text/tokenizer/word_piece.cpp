#include <algorithm>

#include "text/tokenizer/model.h"

namespace outrider::tokenization {
namespace {

// Takes the longest piece again and again. A word with a part that has none is unknown as a whole.
class WordPiece final : public Model {
 public:
  WordPiece(Vocabulary pieces, WordPieceOptions options)
      : Model(std::move(pieces)), options_(std::move(options)), unknown_(vocabulary().find(options_.unknown_piece)) {
    for (TokenId token = 0; token < vocabulary().size(); ++token)
      longest_piece_ = std::max(longest_piece_, vocabulary().piece(token).size());
  }

  void encode(Word word, std::vector<TokenId>& tokens) const override {
    const std::size_t before = tokens.size();
    const auto characters = std::ranges::count_if(word.text, [](char byte) { return (byte & 0xC0) != 0x80; });
    if (static_cast<std::size_t>(characters) <= options_.longest_word && cut(word.text, tokens)) return;
    tokens.resize(before);
    tokens.push_back(require_unknown_token(unknown_));
  }

 private:
  bool cut(std::string_view rest, std::vector<TokenId>& tokens) const {
    std::string piece;
    for (std::size_t prefix = 0; !rest.empty(); prefix = options_.prefix.size()) {
      piece.assign(options_.prefix, 0, prefix).append(rest.substr(0, longest_piece_));
      TokenId token = kNoToken;
      while (piece.size() > prefix && (token = vocabulary().find(piece)) == kNoToken) piece.pop_back();
      if (token == kNoToken) return false;
      tokens.push_back(token);
      rest.remove_prefix(piece.size() - prefix);
    }
    return true;
  }

  WordPieceOptions options_;
  TokenId unknown_;
  std::size_t longest_piece_ = 0;
};

}  // namespace

std::unique_ptr<Model> make_word_piece(Vocabulary vocabulary, WordPieceOptions options) {
  return std::make_unique<WordPiece>(std::move(vocabulary), std::move(options));
}

}  // namespace outrider::tokenization
