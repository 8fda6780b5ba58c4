#include "text/reply/token_reader.h"

#include <deque>
#include <utility>

#include "text/reply/mark_quoter.h"
#include "text/reply/scanner.h"

namespace outrider::reply {
namespace {

class TokenReader final : public ReplyParser {
 public:
  TokenReader(TokenRules rules, std::unique_ptr<TextParser> parser)
      : goes_by_tokens_(!rules.token_marks.empty() || rules.is_hidden),
        quoter_(std::move(rules.token_marks)),
        is_hidden_(std::move(rules.is_hidden)),
        parser_(std::move(parser)) {}

  void read(const OutputDelta& delta, std::vector<ReplyPiece>& pieces) override {
    std::vector<ReplyPiece> quoted;
    parser_->push(goes_by_tokens_ ? quote(delta) : delta.text, quoted);
    if (delta.finish) parser_->finish(quoted);
    for (const auto& [kind, text] : quoted) add_piece(kind, without_quotes(text), pieces);
  }

 private:
  struct Token {
    bool is_hidden;
    std::size_t size;
  };

  // Stop strings hold text back, and may cut it, in the middle of a token.
  std::string quote(const OutputDelta& delta) {
    for (std::size_t i = 0; i < delta.tokens.size(); ++i) {
      const std::size_t begin = std::exchange(end_, delta.text_ends[i]);
      waiting_.push_back({is_hidden_ && is_hidden_(delta.tokens[i]), end_ - begin});
    }
    in_.append(delta.text);
    std::string text;
    for (; !waiting_.empty() && (delta.finish || waiting_.front().size <= in_.rest().size()); waiting_.pop_front()) {
      const std::string_view token = in_.take(waiting_.front().size);
      if (!waiting_.front().is_hidden) text += quoter_.push(token);
    }
    in_.release();
    if (delta.finish) text += in_.rest();  // Stands for a character that was left incomplete.
    return text;
  }

  bool goes_by_tokens_;
  MarkQuoter quoter_;
  std::function<bool(TokenId)> is_hidden_;
  std::unique_ptr<TextParser> parser_;
  Scanner in_;
  std::deque<Token> waiting_;  // For their text.
  std::size_t end_ = 0;        // Of the last token's text.
};

}  // namespace

std::function<bool(TokenId)> special_tokens_other_than(std::vector<std::string_view> marks,
                                                       const Tokenizer& tokenizer) {
  return [&tokenizer, marks = std::move(marks)](TokenId token) {
    return tokenizer.is_special(token) && std::ranges::find(marks, tokenizer.piece(token)) == marks.end();
  };
}

std::unique_ptr<ReplyParser> make_reply_parser(TokenRules rules, std::unique_ptr<TextParser> parser) {
  return std::make_unique<TokenReader>(std::move(rules), std::move(parser));
}

}  // namespace outrider::reply
