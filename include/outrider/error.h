#pragma once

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

}  // namespace outrider
