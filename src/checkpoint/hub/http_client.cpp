#include "checkpoint/hub/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <new>

#include "base/error.h"
#include "base/host.h"
#include "base/lower_case.h"

namespace outrider {
namespace {

using Failure = HttpResponse::Failure;

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxHeaders = 256;
constexpr long kReceiveBufferBytes = 512 << 10;

CURL* make_handle() {
  [[maybe_unused]] static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = curl_easy_init();
  if (handle == nullptr) throw std::bad_alloc();
  return handle;
}

std::string url_part(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT);
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

// Empty unless the address is an HTTP or HTTPS one. The parser is the one that decides where libcurl connects.
std::string origin_of(const std::string& address) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = url_part(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string port = url_part(url.get(), CURLUPART_PORT);
  return fmt::format("{}://{}{}{}", scheme, url_part(url.get(), CURLUPART_HOST), port.empty() ? "" : ":", port);
}

// libcurl reads the other proxy variables itself, and none of the certificate ones.
void apply_environment(CURL* handle, std::string_view origin) {
  if (const auto proxy = environment("HTTP_PROXY");
      proxy && origin.starts_with("http:") && !environment("http_proxy")) {
    curl_easy_setopt(handle, CURLOPT_PROXY, proxy->c_str());
  }
  if (const auto folder = environment("SSL_CERT_DIR")) curl_easy_setopt(handle, CURLOPT_CAPATH, folder->c_str());
  for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (const auto bundle = environment(variable)) {
      curl_easy_setopt(handle, CURLOPT_CAINFO, bundle->c_str());
      curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, bundle->c_str());
      return;
    }
  }
}

void apply_request(CURL* handle, const HttpRequest& request) {
  const long timeout = request.timeout.count();
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "outrider");
  curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  if (request.first_byte == 0 && !request.last_byte) return;
  const std::string last = request.last_byte ? std::to_string(*request.last_byte) : "";
  curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-{}", request.first_byte, last).c_str());
}

Failure classify(CURLcode code, bool connected) {
  switch (code) {
    case CURLE_OK:
      return Failure::kNone;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Failure::kUntrusted;
    case CURLE_URL_MALFORMAT:
      return Failure::kUnusable;
    default:
      return connected ? Failure::kBroken : Failure::kUnreachable;
  }
}

// The state of one exchange, for libcurl's callbacks. An exception may not unwind through C, so it is kept.
struct Exchange {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr exception;

  void on_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      long status = 0;
      curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
      response.status = static_cast<int>(status);
      response.headers.clear();
    } else if (colon != std::string_view::npos && response.headers.size() < kMaxHeaders) {
      std::string name = lower_case(line.substr(0, colon));
      std::string value(line.substr(colon + 1));
      std::erase_if(value, [](unsigned char byte) { return byte < ' '; });
      value.erase(value.find_last_not_of(' ') + 1);
      response.headers[name] = value.erase(0, value.find_first_not_of(' '));
    }
  }

  void on_body(std::string_view piece) {
    if (response.succeeded()) request.receive(response, piece);
  }

  template <void (Exchange::*kMethod)(std::string_view)>
  static std::size_t callback(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      (exchange.*kMethod)({data, size});
      return size;
    } catch (...) {
      exchange.exception = std::current_exception();
      return 0;
    }
  }
};

HttpResponse perform(CURL* handle, const HttpRequest& request, const std::string& origin) {
  Exchange exchange{handle, request, {.origin = origin}};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, &Exchange::callback<&Exchange::on_header>);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Exchange::callback<&Exchange::on_body>);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
  if (exchange.exception) std::rethrow_exception(exchange.exception);

  long sent_bytes = 0;
  curl_easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &sent_bytes);
  exchange.response.failure = classify(code, sent_bytes > 0);
  if (code != CURLE_OK) exchange.response.cause = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
  return std::move(exchange.response);
}

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : std::string_view();
}

HttpClient::HttpClient(const std::string& trusted_url, std::string token)
    : trusted_origin_(origin_of(trusted_url)), token_(std::move(token)), handle_(make_handle(), curl_easy_cleanup) {}

// Redirects are followed here, not by libcurl, so that each hop is checked before it gets the token.
HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  bool was_token_refused = false;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = send_hop(request, url);
    was_token_refused |= response.was_token_refused;
    response.was_token_refused = was_token_refused;
    if (response.failure != Failure::kNone || !response.header(request.final_header).empty()) return response;
    const char* next = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr) return response;
    url = next;
  }
  return {Failure::kUnusable, "it redirects without end", origin_of(url)};
}

HttpResponse HttpClient::send_hop(const HttpRequest& request, const std::string& url) {
  const bool authorize = !token_.empty() && origin_of(url) == trusted_origin_;
  HttpResponse response = send_once(request, url, authorize);
  if (!authorize || (response.status != 401 && response.status != 403)) return response;
  HttpResponse anonymous = send_once(request, url, false);
  anonymous.was_token_refused = true;
  // With 403 the token is known, and its own answer says best why it may not read this.
  if (response.status == 403 && anonymous.status >= 400) return response;
  return anonymous;
}

HttpResponse HttpClient::send_once(const HttpRequest& request, const std::string& url, bool authorize) {
  const std::string origin = origin_of(url);
  if (origin.empty())
    return {Failure::kUnusable, "it is not an http:// or https:// address", url.substr(0, url.find('?'))};

  CURL* handle = handle_.get();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  apply_environment(handle, origin);
  apply_request(handle, request);
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      authorize ? curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()) : nullptr,
      curl_slist_free_all);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  return perform(handle, request, origin);
}

std::string escape_url(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved = "-._~";
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || kUnreserved.find(c) != std::string_view::npos ||
                       kept.find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace outrider
