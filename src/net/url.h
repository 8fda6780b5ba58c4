#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider::net {

// As libcurl reads it, which is what decides where a request goes.
struct Url {
  std::string origin;       // Scheme, host and any port but the scheme's own.
  std::string before_path;  // The same, with any user and password.
  std::string path;
  std::string host;
};

// Empty unless it is an HTTP or HTTPS address.
std::optional<Url> parse_url(const std::string& address);
inline std::string origin_of(const std::string& address) { return parse_url(address).value_or(Url{}).origin; }

// Without its password and its query, which may be a signature.
std::string without_secrets(std::string url);

// Percent-encodes all but unreserved characters and those in `kept`.
std::string escape_url(std::string_view text, std::string_view kept = "");
std::string unescape_url(std::string_view text);

}  // namespace outrider::net
