#include "server/routing/cors.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/lower_case.h"
#include "server/http/ascii.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

std::vector<std::string> normalized(std::vector<std::string> names) {
  for (std::string& name : names) {
    name = lower_case(name);
    if (name.ends_with('/')) name.pop_back();  // As an origin copied from an address bar has it.
  }
  return names;
}

bool has(const std::vector<std::string>& list, std::string_view name) {
  return std::ranges::find(list, name) != list.end();
}

bool allows(const std::vector<std::string>& list, std::string_view name) {
  return has(list, "*") || has(list, lower_case(name));
}

}  // namespace

Cors::Cors(const ServerOptions& options)
    : origins_(normalized(options.allowed_origins)),
      methods_(normalized(options.allowed_methods)),
      headers_(normalized(options.allowed_headers)),
      allows_credentials_(options.allow_credentials) {
  headers_.insert(headers_.end(), {"accept", "accept-language", "content-language", "content-type"});
}

bool Cors::is_preflight(const http::Request& request) {
  return request.method == "OPTIONS" && !request.header("origin").empty() &&
         !request.header("access-control-request-method").empty();
}

http::Response Cors::answer_preflight(const http::Request& request) const {
  if (const std::string why = objection(request); !why.empty()) return ApiError::malformed("", why).response();
  http::Response response;
  response.headers.emplace_back("Access-Control-Allow-Methods", request.header("access-control-request-method"));
  if (const std::string_view headers = request.header("access-control-request-headers"); !headers.empty()) {
    response.headers.emplace_back("Access-Control-Allow-Headers", headers);
  }
  response.headers.emplace_back("Access-Control-Max-Age", "600");
  return response;
}

http::Headers Cors::headers_for(const http::Request& request) const {
  if (origins_.empty()) return {};
  http::Headers headers{{"Vary", "Origin"}};
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !allows(origins_, origin)) return headers;
  // Browsers take no wildcard together with credentials.
  headers.emplace_back("Access-Control-Allow-Origin", has(origins_, "*") && !allows_credentials_ ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
  if (allows_credentials_) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

std::string Cors::objection(const http::Request& preflight) const {
  const auto lacks = [](std::string_view flag, std::string_view name) {
    return fmt::format("Disallowed CORS request: --allowed-{} does not have {:.256}", flag, name);
  };
  const std::string_view origin = preflight.header("origin");
  if (!allows(origins_, origin)) return lacks("origins", origin);
  const std::string_view method = preflight.header("access-control-request-method");
  if (!allows(methods_, method)) return lacks("methods", method);
  for (const std::string_view header : http::list_items(preflight.header("access-control-request-headers"))) {
    if (!allows(headers_, header)) return lacks("headers", header);
  }
  return {};
}

}  // namespace outrider::server
