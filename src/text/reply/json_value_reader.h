#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/reply/scanner.h"

namespace outrider::reply {

// Checks one JSON value as it arrives, and copies it. Control characters in strings, which models often leave raw, are
// escaped. It stops before the first character that cannot belong to the value.
class JsonValueReader {
 public:
  // After kYes it is ready for another value.
  Outcome read(Scanner& in, std::string& copy);

 private:
  enum class State : std::uint8_t {
    kValue,
    kValueOrEnd,
    kKey,
    kKeyOrEnd,
    kColon,
    kCommaOrEnd,
    kString,
    kEscape,
    kHexDigit,
    kWord,
  };

  bool accept(char c);
  bool accept_in_string(char c);
  bool begin_value(char c);
  bool close(char c);
  bool move_to(State state);

  State state_ = State::kValue;
  std::string closers_;  // Of the open objects and lists.
  std::string word_;     // A number, true, false or null.
  int hex_digits_left_ = 0;
  bool in_key_ = false;
};

// `text` without the space around it, if it is one JSON value.
std::optional<std::string> as_json(std::string_view text);

}  // namespace outrider::reply
