#include "server/wire/api_error.h"

#include "server/wire/json_writer.h"

namespace outrider::server {
namespace {

constexpr std::size_t kLongestField = 64;

}  // namespace

// For messages[0].role, `param` is messages.
ApiError::ApiError(int status, std::string type, const std::string& field, const std::string& message)
    : Error(message), status_(status), type_(std::move(type)), param_(field.substr(0, field.find_first_of(".["))) {}

ApiError ApiError::from(const std::exception& error, const FieldNames& names) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) return *known;
  const auto* invalid = dynamic_cast<const InvalidRequest*>(&error);
  if (!invalid) return internal(error.what());
  const auto renamed = names.find(invalid->field());
  const std::string& field = renamed == names.end() ? invalid->field() : renamed->second;
  // Many clients show only the message.
  std::string message = error.what();
  if (message.find(field) == std::string::npos) message = field + ": " + message;
  ApiError refusal(400, "BadRequestError", field, message);
  if (const auto* too_long = dynamic_cast<const PromptTooLong*>(invalid)) refusal.overflow_ = too_long->lengths();
  return refusal;
}

ApiError ApiError::malformed(const std::string& field, const std::string& message) {
  return {400, "Bad Request", field, message};
}

ApiError ApiError::internal(const std::string& message) { return {500, "InternalServerError", "", message}; }

ApiError ApiError::unavailable(const std::string& message) { return {503, "ServiceUnavailableError", "", message}; }

std::string ApiError::json(std::string_view code) const {
  std::string text;
  JsonWriter out(text);
  out.begin_object().key("error").begin_object().field("message", what()).field("type", type_).key("param");
  param_.empty() ? out.value(nullptr) : out.value(param_);
  code.empty() ? out.field("code", status_) : out.field("code", code);
  out.end_object().end_object();
  return text;
}

// The message of a 503 tells only of the server.
std::string ApiError::cause() const {
  if (status_ == 503) return what();
  return param_.empty() ? "" : "the field " + param_.substr(0, kLongestField);
}

http::Response ApiError::response(std::string_view code) const {
  http::Response response = json_response(json(code), status_);
  response.cause = cause();
  if (status_ == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

http::Response json_response(std::string body, int status) {
  return {.status = status, .content_type = "application/json", .body = std::move(body)};
}

}  // namespace outrider::server
