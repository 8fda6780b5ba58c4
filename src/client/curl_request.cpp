#include "client/curl_request.h"

#include <array>
#include <new>

#include "base/error.h"
#include "base/host.h"
#include "client/transfer.h"

namespace outrider::client {
namespace {

constexpr long kConnectSeconds = 30;

CURL* make_handle() {
  [[maybe_unused]] static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = curl_easy_init();
  if (handle == nullptr) throw std::bad_alloc();
  return handle;
}

}  // namespace

// Without "Expect:", libcurl would wait for leave to send a large body.
CurlRequest::CurlRequest(const std::string& url)
    : address_(without_secrets(url)),
      handle_(make_handle(), curl_easy_cleanup),
      headers_(curl_slist_append(nullptr, "Expect:"), curl_slist_free_all) {
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_USERAGENT, "outrider");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
  set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  if (const auto bundle = environment("SSL_CERT_FILE")) set(CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
}

void CurlRequest::add_header(const std::string& line) { curl_slist_append(headers_.get(), line.c_str()); }

bool CurlRequest::perform(Receiver receive, std::function<bool()> cancelled) {
  receive_ = std::move(receive);
  cancelled_ = std::move(cancelled);
  std::array<char, CURL_ERROR_SIZE> detail{};
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_XFERINFOFUNCTION, on_progress);
  set(CURLOPT_XFERINFODATA, this);
  set(CURLOPT_NOPROGRESS, cancelled_ ? 0L : 1L);
  const CURLcode code = curl_easy_perform(handle_.get());
  set(CURLOPT_ERRORBUFFER, nullptr);

  if (exception_) std::rethrow_exception(exception_);
  if (code == CURLE_OK || code == CURLE_ABORTED_BY_CALLBACK) return code == CURLE_OK;
  const char* cause = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION)
    fail("cannot trust {}: {}; SSL_CERT_FILE names the certificates to trust", address_, cause);
  long sent_bytes = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_REQUEST_SIZE, &sent_bytes);
  if (sent_bytes == 0) throw Unreachable(fmt::format("cannot reach {}: {}", address_, cause));
  fail("the connection to {} broke: {}", address_, cause);
}

int CurlRequest::status() const {
  long status = 0;
  curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string_view CurlRequest::content_type() const {
  const char* type = nullptr;
  curl_easy_getinfo(handle_.get(), CURLINFO_CONTENT_TYPE, &type);
  return type != nullptr ? type : "";
}

std::size_t CurlRequest::on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
  auto& request = *static_cast<CurlRequest*>(self);
  try {
    request.receive_({data, size});
    return size;
  } catch (...) {
    request.exception_ = std::current_exception();
    return 0;
  }
}

int CurlRequest::on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<CurlRequest*>(self)->cancelled_() ? 1 : 0;
}

}  // namespace outrider::client
