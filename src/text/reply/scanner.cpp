#include "text/reply/scanner.h"

#include <utility>

namespace outrider::reply {

Marks::Marks(std::vector<std::string_view> marks) : sorted_(std::move(marks)) {
  std::ranges::sort(sorted_);
  for (const std::string_view mark : sorted_) first_bytes_.set(static_cast<unsigned char>(mark.front()));
}

Match Marks::match(std::string_view text) const {
  if (!text.empty() && !first_bytes_[static_cast<unsigned char>(text.front())]) return {Outcome::kNo};
  for (std::size_t size = 1; size <= text.size(); ++size) {
    const std::string_view prefix = text.substr(0, size);
    const auto mark = std::ranges::lower_bound(sorted_, prefix);
    if (mark == sorted_.end() || !mark->starts_with(prefix)) return {Outcome::kNo};
    if (mark->size() == size) return {Outcome::kYes, *mark};
  }
  return {Outcome::kNotYet};
}

void Scanner::append(std::string_view text) {
  if (2 * released_ >= text_.size()) {
    text_.erase(0, released_);
    position_ -= std::exchange(released_, 0);
  }
  text_ += text;
}

std::string_view Scanner::take(std::size_t size) {
  const std::string_view taken = rest().substr(0, size);
  position_ += taken.size();
  return taken;
}

bool Scanner::take_if(char wanted) {
  if (is_waiting() || peek() != wanted) return false;
  ++position_;
  return true;
}

Match Scanner::take_one_of(const Marks& marks) {
  const Match match = marks.match(rest());
  take(match.mark.size());
  return match;
}

Scanner::Passage Scanner::take_until(const Marks& marks) {
  const std::string_view text = rest();
  for (std::size_t size = 0;; ++size) {
    const Match match = marks.match(text.substr(size));
    if (match.outcome != Outcome::kNo) return {take(size), match.mark};
  }
}

bool Scanner::skip_space() {
  take_while(is_space);
  return !is_waiting();
}

std::string_view Scanner::release() {
  const std::size_t begin = std::exchange(released_, position_);
  return std::string_view(text_).substr(begin, position_ - begin);
}

bool is_name_character(char c) {
  const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || static_cast<unsigned char>(c) >= 0x80;
  return is_letter || is_digit(c) || std::string_view("_-.:/").find(c) != std::string_view::npos;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

void add_piece(ReplyPiece::Kind kind, std::string_view text, std::vector<ReplyPiece>& pieces) {
  if (text.empty()) return;
  if (kind == ReplyPiece::Kind::kCall || pieces.empty() || pieces.back().kind != kind) pieces.push_back({kind, {}});
  pieces.back().text += text;
}

}  // namespace outrider::reply
