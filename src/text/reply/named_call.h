#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/reply/json_calls.h"

namespace outrider::reply {

// Reads a bare name and then its arguments in JSON, as in f[ARGS]{"a": 1}.
class NamedCallReader {
 public:
  // Any of the `separators` may stand between the two. One of them may be `id_mark`, which an id follows.
  Outcome read(Scanner& in, CallWriter& out, const Marks& separators, std::string_view id_mark = {});

 private:
  enum class State : std::uint8_t { kName, kId, kSeparator, kArguments };

  State state_ = State::kName;
  std::string name_;
  JsonArgumentsReader arguments_;
};

}  // namespace outrider::reply
