#include "client/transfer.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "client/client.h"
#include "client/curl_request.h"

namespace outrider::client {
namespace {

constexpr long kMostRedirects = 10;
constexpr long kStalledSeconds = 300;
constexpr int kUploadAttempts = 5;

void give_up_when_stalled(CurlRequest& request) {
  request.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  request.set(CURLOPT_LOW_SPEED_TIME, kStalledSeconds);
}

// A broken connection gives the status 0.
Reply put(const std::filesystem::path& path, const std::string& url) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail("cannot read {}: {}", path.string(), std::strerror(errno));
  CurlRequest request(url);
  give_up_when_stalled(request);
  request.set(CURLOPT_UPLOAD, 1L);
  request.set(CURLOPT_READDATA, file.get());
  request.set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(std::filesystem::file_size(path)));
  try {
    std::string body;
    request.perform([&](std::string_view piece) { body += piece; });
    return {request.status(), fmt::format("status {}: {}", request.status(), describe_failure(body))};
  } catch (const Error& error) {
    return {0, error.what()};
  }
}

}  // namespace

bool is_url(std::string_view text) { return text.starts_with("http://") || text.starts_with("https://"); }

std::string without_secrets(std::string url) {
  url.resize(std::min(url.size(), url.find('?')));
  const std::size_t scheme_end = url.find("://");
  const std::size_t host = scheme_end == std::string::npos ? 0 : scheme_end + 3;
  if (const std::size_t at = url.rfind('@', url.find('/', host)); at != std::string::npos && at >= host)
    url.erase(host, at + 1 - host);
  return url;
}

void download(const std::string& url, const std::function<void(std::string_view)>& receive) {
  CurlRequest request(url);
  give_up_when_stalled(request);
  request.set(CURLOPT_FOLLOWLOCATION, 1L);
  request.set(CURLOPT_MAXREDIRS, kMostRedirects);
  request.set(CURLOPT_ACCEPT_ENCODING, "");
  request.perform(receive);
  if (request.status() / 100 != 2) fail("cannot download {}: status {}", without_secrets(url), request.status());
}

void upload(const std::filesystem::path& file, const std::string& url) {
  for (int attempt = 1;; ++attempt) {
    const Reply reply = put(file, url);
    if (reply.succeeded()) return;
    const bool may_pass = reply.status == 0 || reply.status == 429 || reply.status >= 500;
    if (!may_pass || attempt == kUploadAttempts) fail("cannot upload to {}: {}", without_secrets(url), reply.body);
    const int pause = 1 << (attempt - 1);
    log::warning("The upload failed, and is tried again in {} s: {}", pause, reply.body);
    std::this_thread::sleep_for(std::chrono::seconds(pause));
  }
}

}  // namespace outrider::client
