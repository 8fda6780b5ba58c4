#include "client/transfer.h"

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "client/client.h"
#include "net/url.h"

namespace outrider::client {
namespace {

constexpr int kMostRedirects = 10;
constexpr std::chrono::seconds kLongestSilence{300};
constexpr int kUploadAttempts = 5;

// A broken connection gives the status 0.
Reply put(const std::filesystem::path& path, const std::string& url) {
  std::string body;
  const net::HttpResponse response = net::HttpClient().send(
      {.url = url,
       .method = net::HttpRequest::Method::kPut,
       .file = path,
       .silence_timeout = kLongestSilence,
       .receive = [&](const net::HttpResponse& /*response*/, std::string_view piece) { body += piece; }});
  try {
    check_connection(response, url);
    return {response.status, fmt::format("status {}: {}", response.status, describe_failure(body))};
  } catch (const Error& error) {
    return {0, error.what()};
  }
}

}  // namespace

bool is_url(std::string_view text) { return text.starts_with("http://") || text.starts_with("https://"); }

void check_connection(const net::HttpResponse& response, const std::string& url) {
  using enum net::HttpResponse::Failure;
  if (response.failure == kNone || response.failure == kCancelled) return;
  const std::string address = net::without_secrets(url);
  if (response.failure == kUntrusted)
    fail("cannot trust {}: {}; SSL_CERT_FILE names the certificates to trust", address, response.cause);
  if (response.failure == kBroken) fail("the connection to {} broke: {}", address, response.cause);
  throw Unreachable(fmt::format("cannot reach {}: {}", address, response.cause));
}

void download(const std::string& url, const std::function<void(std::string_view)>& receive) {
  const net::HttpResponse response =
      net::HttpClient().send({.url = url,
                              .most_redirects = kMostRedirects,
                              .may_compress = true,
                              .silence_timeout = kLongestSilence,
                              .receive = [&](const net::HttpResponse& head, std::string_view piece) {
                                if (head.succeeded()) receive(piece);
                              }});
  check_connection(response, url);
  if (!response.succeeded()) fail("cannot download {}: status {}", net::without_secrets(url), response.status);
}

void upload(const std::filesystem::path& file, const std::string& url) {
  for (int attempt = 1;; ++attempt) {
    const Reply reply = put(file, url);
    if (reply.succeeded()) return;
    const bool may_pass = reply.status == 0 || reply.status == 429 || reply.status >= 500;
    if (!may_pass || attempt == kUploadAttempts) fail("cannot upload to {}: {}", net::without_secrets(url), reply.body);
    const int pause = 1 << (attempt - 1);
    log::warning("The upload failed, and is tried again in {} s: {}", pause, reply.body);
    std::this_thread::sleep_for(std::chrono::seconds(pause));
  }
}

}  // namespace outrider::client
