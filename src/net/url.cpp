#include "net/url.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <memory>

namespace outrider::net {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT);
  return text != nullptr ? CurlText(text, curl_free).get() : "";
}

}  // namespace

std::optional<Url> parse_url(const std::string& address) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, address.c_str(), 0) != CURLUE_OK) return {};
  const std::string scheme = part_of(url.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return {};
  const std::string port = part_of(url.get(), CURLUPART_PORT);
  const std::string whole = part_of(url.get(), CURLUPART_URL);
  return Url{
      .origin = fmt::format("{}://{}{}{}", scheme, part_of(url.get(), CURLUPART_HOST), port.empty() ? "" : ":", port),
      .before_path = whole.substr(0, whole.find('/', whole.find("://") + 3)),
      .path = part_of(url.get(), CURLUPART_PATH),
      .host = part_of(url.get(), CURLUPART_HOST)};
}

std::string without_secrets(std::string url) {
  url.resize(std::min(url.size(), url.find('?')));
  const std::size_t scheme_end = url.find("://");
  const std::size_t host = scheme_end == std::string::npos ? 0 : scheme_end + 3;
  if (const std::size_t at = url.rfind('@', url.find('/', host)); at != std::string::npos && at >= host)
    url.erase(host, at + 1 - host);
  return url;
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

std::string unescape_url(std::string_view text) {
  int size = 0;
  const CurlText plain(curl_easy_unescape(nullptr, std::string(text).c_str(), static_cast<int>(text.size()), &size),
                       curl_free);
  return plain ? std::string(plain.get(), size) : "";
}

}  // namespace outrider::net
