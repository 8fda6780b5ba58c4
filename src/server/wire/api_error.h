#pragma once

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "outrider/error.h"
#include "server/http/message.h"

namespace outrider::server {

// What a request calls the fields that the engine knows by other names.
using FieldNames = std::map<std::string, std::string>;

// A failure as the API reports it. `type` follows vLLM, and `field` is the one at fault, if any.
class ApiError : public Error {
 public:
  ApiError(int status, std::string type, const std::string& field, const std::string& message);

  // Status 400 for an InvalidRequest, and 500 for whatever is not the client's fault.
  static ApiError from(const std::exception& error, const FieldNames& names = {});
  // For a body that is not JSON, or a field of the wrong type.
  static ApiError malformed(const std::string& field, const std::string& message);
  static ApiError internal(const std::string& message);
  static ApiError unavailable(const std::string& message);

  int status() const { return status_; }
  // Set for a PromptTooLong, which each API reports in words that its clients know.
  const std::optional<PromptTooLong::Lengths>& overflow() const { return overflow_; }
  // For the log, where the message has no place, since it may quote the request.
  std::string cause() const;
  // Without a `code`, the status is the code, as in vLLM.
  std::string json(std::string_view code = {}) const;
  http::Response response(std::string_view code = {}) const;

 private:
  int status_;
  std::string type_;
  std::string param_;
  std::optional<PromptTooLong::Lengths> overflow_;
};

http::Response json_response(std::string body, int status = 200);

}  // namespace outrider::server
