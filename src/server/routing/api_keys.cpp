#include "server/routing/api_keys.h"

#include <openssl/sha.h>

#include <array>
#include <cstring>

#include <strings.h>

#include "server/http/ascii.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

// The time taken depends only on the length of `offered`. `key` is not empty.
bool matches_in_constant_time(std::string_view offered, std::string_view key) {
  std::size_t difference = offered.size() ^ key.size();
  for (std::size_t i = 0; i < offered.size(); ++i)
    difference |= static_cast<unsigned char>(offered[i] ^ key[i % key.size()]);
  return difference == 0;
}

// From the key and not from its place, since the cache on disk outlasts any change to the list.
std::int64_t tenant_of(std::string_view key) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  std::int64_t tenant = 0;
  std::memcpy(&tenant, digest.data(), sizeof tenant);
  return tenant | 1;
}

}  // namespace

std::optional<std::int64_t> find_tenant(const http::Request& request, const std::vector<std::string>& keys) {
  if (keys.empty()) return 0;
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view authorization = request.header("authorization");
  const bool is_bearer =
      authorization.size() > kScheme.size() && strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) == 0;
  const std::string_view bearer = is_bearer ? http::trimmed(authorization.substr(kScheme.size())) : "";
  std::optional<int> found;
  for (const std::string_view offered : {request.header("x-api-key"), bearer}) {
    for (int place = 0; place < std::ssize(keys); ++place) {
      if (matches_in_constant_time(offered, keys[place])) found = place;
    }
  }
  return found ? std::optional(tenant_of(keys[*found])) : std::nullopt;
}

http::Response unauthorized() {
  http::Response response = json_response(R"({"error":"Unauthorized"})", 401);
  response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace outrider::server
