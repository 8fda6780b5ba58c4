#include "net/http_client.h"

#include <curl/curl.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <exception>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/lower_case.h"
#include "net/public_address.h"
#include "net/url.h"

namespace outrider::net {
namespace {

using Failure = HttpResponse::Failure;
using Method = HttpRequest::Method;

constexpr std::size_t kMostHeaders = 256;
constexpr long kReceiveBufferBytes = 512 << 10;
constexpr int kPollMilliseconds = 100;

CURLM* open_connections() {
  [[maybe_unused]] static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  return curl_multi_init();
}

// libcurl reads none of these variables itself.
std::string authorities_of(const HttpRequest& request) {
  if (!request.authorities_file.empty()) return request.authorities_file;
  for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (auto bundle = environment(variable)) return std::move(*bundle);
  }
  return "";
}

Failure classify(CURLcode code, bool has_sent) {
  switch (code) {
    case CURLE_OK:
      return Failure::kNone;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Failure::kUntrusted;
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
      return Failure::kUnusable;
    default:
      return has_sent ? Failure::kBroken : Failure::kUnreachable;
  }
}

// One request and its response.
class Exchange {
 public:
  Exchange(CURLM* connections, const HttpRequest& request) : connections_(connections), request_(request) {
    if (connections == nullptr || !handle_) throw std::bad_alloc();
    response_.origin = origin_of(request.url);
    describe_connection();
    describe_request();
    set(CURLOPT_ERRORBUFFER, detail_.data());
    set(CURLOPT_HEADERFUNCTION, &callback<&Exchange::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &callback<&Exchange::on_body>);
    set(CURLOPT_WRITEDATA, this);
    curl_multi_add_handle(connections_, handle_.get());
  }
  Exchange(const Exchange&) = delete;
  ~Exchange() { curl_multi_remove_handle(connections_, handle_.get()); }

  HttpResponse perform() {
    int count = 0;
    while (curl_multi_perform(connections_, &count) == CURLM_OK && count > 0) {
      if (request_.is_cancelled && request_.is_cancelled())
        return {Failure::kCancelled, "it was cancelled", response_.origin};
      curl_multi_poll(connections_, nullptr, 0, kPollMilliseconds, nullptr);
    }
    if (exception_) std::rethrow_exception(exception_);
    const CURLMsg* outcome = curl_multi_info_read(connections_, &count);
    const CURLcode code = outcome != nullptr ? outcome->data.result : CURLE_FAILED_INIT;
    response_.failure = classify(code, info<long>(CURLINFO_REQUEST_SIZE) > 0);
    if (response_.failure == Failure::kUnreachable && has_refused_address_) response_.failure = Failure::kNotPublic;
    if (code != CURLE_OK) response_.cause = detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(code);
    if (const char* next = info<const char*>(CURLINFO_REDIRECT_URL)) response_.redirect = next;
    return std::move(response_);
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  template <typename T>
  T info(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(handle_.get(), what, &value);
    return value;
  }

  void describe_connection() {
    set(CURLOPT_URL, request_.url.c_str());
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
    set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    set(CURLOPT_CONNECTTIMEOUT, long{request_.connect_timeout.count()});
    set(CURLOPT_TIMEOUT, long{request_.total_timeout.count()});
    set(CURLOPT_LOW_SPEED_TIME, long{request_.silence_timeout.count()});
    set(CURLOPT_LOW_SPEED_LIMIT, request_.silence_timeout.count() > 0 ? 1L : 0L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (request_.proxy) set(CURLOPT_PROXY, request_.proxy->c_str());
    if (request_.only_public) {
      set(CURLOPT_PROXY, "");
      set(CURLOPT_FRESH_CONNECT, 1L);
      set(CURLOPT_OPENSOCKETFUNCTION, &open_public_socket);
      set(CURLOPT_OPENSOCKETDATA, this);
    }
    if (request_.is_plain_http2) set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE});
    if (const auto folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
    if (const std::string file = authorities_of(request_); !file.empty()) {
      set(CURLOPT_CAINFO, file.c_str());
      set(CURLOPT_PROXY_CAINFO, file.c_str());
    }
  }

  void describe_request() {
    // Without "Expect:", libcurl would wait for leave to send a large body.
    headers_.reset(curl_slist_append(nullptr, "Expect:"));
    for (const std::string& line : request_.headers) curl_slist_append(headers_.get(), line.c_str());
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_USERAGENT, "outrider");
    set(CURLOPT_ACCEPT_ENCODING, request_.may_compress ? "" : "identity");
    set(CURLOPT_FOLLOWLOCATION, request_.most_redirects > 0 ? 1L : 0L);
    set(CURLOPT_MAXREDIRS, long{request_.most_redirects});
    if (!request_.range.empty()) set(CURLOPT_RANGE, request_.range.c_str());
    if (request_.method == Method::kHead) {
      set(CURLOPT_NOBODY, 1L);
    } else if (request_.method == Method::kPost) {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
      set(CURLOPT_POSTFIELDS, request_.body.empty() ? "" : request_.body.data());
    } else if (request_.method == Method::kPut) {
      file_.reset(std::fopen(request_.file.c_str(), "rbe"));
      if (!file_) fail("cannot read {}: {}", request_.file.string(), std::strerror(errno));
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_READDATA, file_.get());
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(std::filesystem::file_size(request_.file)));
    }
  }

  void on_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      response_.status = static_cast<int>(info<long>(CURLINFO_RESPONSE_CODE));
      response_.headers.clear();
    } else if (colon != std::string_view::npos && response_.headers.size() < kMostHeaders) {
      std::string value(line.substr(colon + 1));
      std::erase_if(value, [](unsigned char byte) { return byte < ' '; });
      value.erase(value.find_last_not_of(' ') + 1);
      response_.headers[lower_case(line.substr(0, colon))] = value.erase(0, value.find_first_not_of(' '));
    }
  }

  void on_body(std::string_view piece) {
    if (request_.receive) request_.receive(response_, piece);
  }

  // It sees the very address that is connected to, so a name cannot resolve one way for a check and another for use.
  static curl_socket_t open_public_socket(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) {
    if (is_public_address(address->addr))
      return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    static_cast<Exchange*>(self)->has_refused_address_ = true;
    return CURL_SOCKET_BAD;
  }

  // An exception may not unwind through C, so it is kept.
  template <void (Exchange::*kMethod)(std::string_view)>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      (exchange.*kMethod)({data, size});
      return size;
    } catch (...) {
      exchange.exception_ = std::current_exception();
      return 0;
    }
  }

  CURLM* connections_;
  const HttpRequest& request_;
  HttpResponse response_;
  std::exception_ptr exception_;
  bool has_refused_address_ = false;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : std::string_view();
}

HttpClient::HttpClient() : connections_(open_connections(), [](void* multi) { curl_multi_cleanup(multi); }) {}

HttpResponse HttpClient::send(const HttpRequest& request) { return Exchange(connections_.get(), request).perform(); }

}  // namespace outrider::net
