#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/error.h"
#include "text/jinja/lexer.h"

namespace outrider::jinja {

// A parser's place among the tokens. `text` is always a symbol or a keyword.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }
  int line() const { return peek().line; }
  int last_line() const { return tokens_[std::clamp<std::size_t>(position_, 1, tokens_.size()) - 1].line; }

  const Token& next() {
    const Token& token = peek();
    ++position_;
    return token;
  }

  bool at(std::string_view text, std::size_t ahead = 0) const {
    return peek(ahead).kind != Token::Kind::kText && peek(ahead).text == text;
  }

  bool at_any(std::initializer_list<std::string_view> choices, std::size_t ahead = 0) const {
    return std::ranges::any_of(choices, [&](std::string_view text) { return at(text, ahead); });
  }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    ++position_;
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) raise_expected(fmt::format("'{}'", text));
  }

  const std::string& expect_name() {
    if (peek().kind != Token::Kind::kName) raise_expected("a name");
    return next().text;
  }

  [[noreturn]] void raise_expected(std::string_view wanted) const {
    if (peek().kind == Token::Kind::kEnd) raise_at(line(), "expected {}, but the template ends", wanted);
    raise_at(line(), "expected {}, got '{}'", wanted, peek().text);
  }

  // One level of a parser's recursion.
  class Nesting {
   public:
    explicit Nesting(TokenStream& tokens) : depth_(tokens.depth_) {
      if (depth_ == kMaxNesting) raise_at(tokens.line(), "the template nests more than {} levels deep", kMaxNesting);
      ++depth_;
    }
    ~Nesting() { --depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    int& depth_;
  };

 private:
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace outrider::jinja
