#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace outrider {

struct HttpResponse {
  enum class Failure : std::uint8_t {
    kNone,         // The server answered in full, with any status.
    kUnreachable,  // No connection was made.
    kBroken,       // The connection broke or stalled.
    kUntrusted,    // The server's certificate could not be verified.
    kUnusable,     // A malformed address, or redirects without end.
  };

  Failure failure = Failure::kNone;
  std::string cause;   // Of the failure.
  std::string origin;  // Scheme, host and port of the last server asked. Its whole address may hold a signature.
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // By lower-case name.
  bool was_token_refused = false;                           // The request was therefore repeated without it.

  bool succeeded() const { return failure == Failure::kNone && status / 100 == 2; }
  // Empty if absent.
  std::string_view header(std::string_view name) const;
};

struct HttpRequest {
  std::string url;
  std::chrono::seconds timeout{};  // For connecting, and for each silence.
  std::int64_t first_byte = 0;
  std::optional<std::int64_t> last_byte;
  // Takes the body of a 2xx response, piece by piece, and may throw. Without it the method is HEAD.
  std::function<void(const HttpResponse& response, std::string_view piece)> receive;
  // A redirect that has this header is returned and not followed.
  std::string_view final_header;
};

// Keeps its connections between requests, and honours the proxy and CA bundle variables. For one thread at a time.
class HttpClient {
 public:
  // The token is sent only to the scheme, host and port of `trusted_url`. What that refuses with the token is asked
  // again without it, since the Hub refuses a bad token even where it needs none.
  HttpClient(const std::string& trusted_url, std::string token);

  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse send_hop(const HttpRequest& request, const std::string& url);
  HttpResponse send_once(const HttpRequest& request, const std::string& url, bool authorize);

  std::string trusted_origin_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// Percent-encodes all but unreserved characters and those in `kept`.
std::string escape_url(std::string_view text, std::string_view kept = "");

}  // namespace outrider
