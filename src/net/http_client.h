#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::net {

struct HttpResponse {
  enum class Failure : std::uint8_t {
    kNone,         // The server answered in full, with any status.
    kUnreachable,  // No connection was made.
    kBroken,       // The connection broke or stalled.
    kUntrusted,    // The server's certificate could not be verified.
    kUnusable,     // A malformed address, or redirects without end.
    kNotPublic,    // With `only_public`, the name has no address that is.
    kCancelled,
  };

  bool succeeded() const { return failure == Failure::kNone && status / 100 == 2; }
  // Empty if absent.
  std::string_view header(std::string_view name) const;

  Failure failure = Failure::kNone;
  std::string cause;   // Of the failure.
  std::string origin;  // Of the server that was asked. Its whole address may hold a signature.
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // With any trailers, by lower-case name.
  std::string redirect;                                     // The whole address of one that was not followed.
};

struct HttpRequest {
  enum class Method : std::uint8_t { kGet, kHead, kPost, kPut };

  std::string url;
  Method method = Method::kGet;
  std::vector<std::string> headers;  // Whole lines.
  std::string_view body;             // Of a POST.
  std::filesystem::path file;        // The body of a PUT.
  std::string range;                 // Of bytes, as "FIRST-LAST" or "FIRST-".
  int most_redirects = 0;
  bool may_compress = false;
  bool is_plain_http2 = false;       // Begins with HTTP/2 without TLS, as gRPC does.
  std::optional<std::string> proxy;  // In place of the one that libcurl's variables name. Empty is none.
  // Connects to public addresses alone, whatever the name resolves to. A proxy would hide those, so none is used.
  bool only_public = false;
  std::string authorities_file;  // In place of the system's, or those that the variables name.

  std::chrono::seconds connect_timeout{30};
  std::chrono::seconds silence_timeout{};  // Zero is no limit, here and in the next.
  std::chrono::seconds total_timeout{};

  // Takes the body piece by piece, whatever the status, and may throw.
  std::function<void(const HttpResponse& response, std::string_view piece)> receive;
  std::function<bool()> is_cancelled;  // Asked several times a second.
};

// Keeps its connections between requests. For one thread at a time.
class HttpClient {
 public:
  HttpClient();

  // Throws only if the file cannot be read, or what `receive` throws.
  HttpResponse send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> connections_;
};

}  // namespace outrider::net
