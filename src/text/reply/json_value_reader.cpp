#include "text/reply/json_value_reader.h"

#include <cctype>
#include <utility>

#include "text/reply/json_text.h"

namespace outrider::reply {
namespace {

bool is_among(char c, std::string_view characters) { return characters.find(c) != std::string_view::npos; }

bool is_word_character(char c) { return is_digit(c) || is_among(c, "+-.Eaeflnrstu"); }

bool is_number(std::string_view word) {
  Scanner in;
  in.append(word);
  in.take_if('-');
  if (!in.take_if('0') && in.take_while(is_digit).empty()) return false;
  if (in.take_if('.') && in.take_while(is_digit).empty()) return false;
  if (in.take_if('e') || in.take_if('E')) {
    if (!in.take_if('+')) in.take_if('-');
    if (in.take_while(is_digit).empty()) return false;
  }
  return in.is_waiting();
}

bool is_word(std::string_view word) { return word == "true" || word == "false" || word == "null" || is_number(word); }

}  // namespace

Outcome JsonValueReader::read(Scanner& in, std::string& copy) {
  while (state_ != State::kCommaOrEnd || !closers_.empty()) {
    if (in.is_waiting()) return Outcome::kNotYet;
    const char c = in.peek();
    if (state_ == State::kWord && !is_word_character(c)) {
      if (!is_word(std::exchange(word_, {}))) return Outcome::kNo;
      state_ = State::kCommaOrEnd;
      continue;
    }
    if (!accept(c)) return Outcome::kNo;
    const std::string_view character = in.take(1);
    if (state_ == State::kString && static_cast<unsigned char>(c) < 0x20) {
      copy += escaped(character);
    } else {
      copy += c;
    }
  }
  state_ = State::kValue;
  return Outcome::kYes;
}

bool JsonValueReader::accept(char c) {
  switch (state_) {
    case State::kValue:
      return is_space(c) || begin_value(c);
    case State::kValueOrEnd:
      return is_space(c) || close(c) || begin_value(c);
    case State::kKeyOrEnd:
      if (close(c)) return true;
      [[fallthrough]];
    case State::kKey:
      in_key_ = true;
      return is_space(c) || (c == '"' && move_to(State::kString));
    case State::kColon:
      return is_space(c) || (c == ':' && move_to(State::kValue));
    case State::kCommaOrEnd:
      return is_space(c) || close(c) || (c == ',' && move_to(closers_.back() == '}' ? State::kKey : State::kValue));
    case State::kWord:
      word_ += c;
      return true;
    default:
      return accept_in_string(c);
  }
}

bool JsonValueReader::accept_in_string(char c) {
  if (state_ == State::kHexDigit) {
    if (--hex_digits_left_ == 0) state_ = State::kString;
    return std::isxdigit(static_cast<unsigned char>(c)) != 0;
  }
  if (state_ == State::kEscape) {
    hex_digits_left_ = 4;
    state_ = c == 'u' ? State::kHexDigit : State::kString;
    return is_among(c, "\"\\/bfnrtu");
  }
  if (c == '\\') state_ = State::kEscape;
  if (c == '"') state_ = in_key_ ? State::kColon : State::kCommaOrEnd;
  return true;
}

bool JsonValueReader::begin_value(char c) {
  in_key_ = false;
  if (c == '"') return move_to(State::kString);
  if (c == '{' || c == '[') {
    closers_ += c == '{' ? '}' : ']';
    return move_to(c == '{' ? State::kKeyOrEnd : State::kValueOrEnd);
  }
  word_ = c;
  return is_word_character(c) && move_to(State::kWord);
}

bool JsonValueReader::close(char c) {
  if (c != closers_.back()) return false;
  closers_.pop_back();
  return move_to(State::kCommaOrEnd);
}

bool JsonValueReader::move_to(State state) {
  state_ = state;
  return true;
}

std::optional<std::string> as_json(std::string_view text) {
  Scanner in;
  in.append(text);
  in.append(" ");  // Ends a number.
  in.skip_space();
  std::string json;
  if (JsonValueReader().read(in, json) != Outcome::kYes || in.skip_space()) return {};
  return json;
}

}  // namespace outrider::reply
