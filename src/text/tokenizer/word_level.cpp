#include "text/tokenizer/model.h"

namespace outrider::tokenization {
namespace {

class WordLevel final : public Model {
 public:
  WordLevel(Vocabulary pieces, std::string_view unknown_piece)
      : Model(std::move(pieces)), unknown_(vocabulary().find(unknown_piece)) {}

  void encode(Word word, std::vector<TokenId>& tokens) const override {
    const TokenId token = vocabulary().find(word.text);
    tokens.push_back(token != kNoToken ? token : require_unknown_token(unknown_));
  }

 private:
  TokenId unknown_;
};

}  // namespace

std::unique_ptr<Model> make_word_level(Vocabulary vocabulary, std::string_view unknown_piece) {
  return std::make_unique<WordLevel>(std::move(vocabulary), unknown_piece);
}

}  // namespace outrider::tokenization
