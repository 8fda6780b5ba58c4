#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/text_parser.h"

namespace outrider::reply {

// Of reading something from text that is still arriving.
enum class Outcome : std::uint8_t { kNotYet, kYes, kNo };

struct Match {
  Outcome outcome;
  std::string_view mark;  // With kYes.
};

// Texts to look for. They are borrowed, and none is empty.
class Marks {
 public:
  explicit Marks(std::vector<std::string_view> marks);

  // The shortest mark with which `text` begins.
  Match match(std::string_view text) const;

 private:
  std::vector<std::string_view> sorted_;
  std::bitset<256> first_bytes_;
};

// A position in text that is still arriving. It never moves back, which keeps parsing linear. What it has passed is
// held until it is released. Views last until the next `append`.
class Scanner {
 public:
  struct Passage {
    std::string_view text;
    std::string_view mark;  // Which follows the text, or is empty if none does so far.
  };

  void append(std::string_view text);

  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  bool is_waiting() const { return position_ == text_.size(); }
  // Zero while it is waiting.
  char peek() const { return text_[position_]; }

  std::string_view take(std::size_t size);
  bool take_if(char wanted);
  Match take_one_of(const Marks& marks);
  // Stops before a mark, and before what may yet become one.
  Passage take_until(const Marks& marks);
  template <typename Predicate>
  std::string_view take_while(Predicate holds) {
    const std::string_view text = rest();
    return take(std::ranges::find_if_not(text, holds) - text.begin());
  }
  // Returns whether something follows.
  bool skip_space();

  // What was passed since the last call.
  std::string_view release();

 private:
  std::string text_;
  std::size_t released_ = 0;
  std::size_t position_ = 0;
};

constexpr bool is_space(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
// Of the name of a function or a parameter.
bool is_name_character(char c);
std::string_view without_trailing_space(std::string_view text);

// Joins the text to the last piece where it can.
void add_piece(ReplyPiece::Kind kind, std::string_view text, std::vector<ReplyPiece>& pieces);

}  // namespace outrider::reply
