#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "text/reply/call_writer.h"
#include "text/reply/json_value_reader.h"

namespace outrider::reply {

// How sure a format is that what follows is meant as a call.
enum class Evidence : std::uint8_t {
  kMark,      // The model announced one.
  kPosition,  // It stands where calls do, but could be an answer.
  kNone,      // It is amid other text, and counts only if it names a tool of the request.
};

// Reads a call's arguments, which must be a JSON object.
class JsonArgumentsReader {
 public:
  Outcome read(Scanner& in, CallWriter& out);

 private:
  JsonValueReader value_;
};

// Reads one call such as {"name": "f", "arguments": {}}, or a list of them. The arguments may be called "parameters",
// come first, be a string that holds JSON, or be absent.
class JsonCallsReader {
 public:
  explicit JsonCallsReader(Evidence evidence = Evidence::kMark) : evidence_(evidence) {}

  Outcome read(Scanner& in, CallWriter& out);

 private:
  enum class State : std::uint8_t {
    kStart,
    kCall,
    kKey,
    kColon,
    kValueStart,
    kValue,
    kArguments,
    kAfterValue,
    kAfterCall,
    kDone,
  };

  struct Call {
    std::string name;
    std::optional<std::string> early_arguments;  // Which could not be passed on as they came.
    bool has_begun = false;
  };

  bool read_punctuation(Scanner& in, CallWriter& out);
  bool accept_key();
  bool accept_value(const CallWriter& out);
  bool end_call(CallWriter& out);
  bool is_at_arguments() const;

  Evidence evidence_;
  State state_ = State::kStart;
  bool in_list_ = false;
  Call call_;
  std::string key_;
  std::string json_;  // Of the key or value being read.
  JsonValueReader value_;
  JsonArgumentsReader arguments_;
};

}  // namespace outrider::reply
