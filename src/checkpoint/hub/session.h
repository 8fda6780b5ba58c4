#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "net/http_client.h"

namespace outrider {

struct HubResponse : net::HttpResponse {
  bool was_token_refused = false;  // The request was therefore repeated without it.
};

struct HubRequest {
  std::string url;
  std::chrono::seconds timeout{};  // For connecting, and for each silence.
  std::int64_t first_byte = 0;
  std::optional<std::int64_t> last_byte;
  // Takes the body of a 2xx response, piece by piece, and may throw. Without it the method is HEAD.
  std::function<void(const net::HttpResponse& response, std::string_view piece)> receive;
  // A redirect that has this header is returned and not followed.
  std::string_view final_header;
};

// Follows the Hub's redirects, and decides who gets the token. For one thread at a time.
class HubSession {
 public:
  // The token is sent only to the scheme, host and port of `trusted_url`. What that refuses with the token is asked
  // again without it, since the Hub refuses a bad token even where it needs none.
  HubSession(const std::string& trusted_url, std::string token);

  HubResponse send(const HubRequest& request);

 private:
  HubResponse send_hop(const HubRequest& request, const std::string& url);
  HubResponse send_once(const HubRequest& request, const std::string& url, bool authorize);

  std::string trusted_origin_;
  std::string token_;
  net::HttpClient http_;
};

}  // namespace outrider
