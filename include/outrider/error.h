#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace outrider {

// A failure that its message explains to the user: the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A request that cannot be served as it stands. Nothing else is affected.
class InvalidRequest : public Error {
 public:
  InvalidRequest(std::string field, const std::string& message) : Error(message), field_(std::move(field)) {}

  // The request field at fault, in the OpenAI API's spelling.
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

// A prompt that leaves no room for a reply, which a client can mend by shortening its conversation.
class PromptTooLong : public InvalidRequest {
 public:
  struct Lengths {
    std::int64_t prompt;  // In tokens. A lower bound, for a prompt that is far too long.
    std::int64_t context;
  };

  PromptTooLong(std::string field, const std::string& message, Lengths lengths)
      : InvalidRequest(std::move(field), message), lengths_(lengths) {}

  Lengths lengths() const { return lengths_; }

 private:
  Lengths lengths_;
};

}  // namespace outrider
