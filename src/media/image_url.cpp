#include "media/image_url.h"

#include <openssl/evp.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/lower_case.h"
#include "base/rounding.h"
#include "media/formats.h"
#include "net/http_client.h"
#include "net/url.h"

namespace outrider::media {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

bool has_scheme(std::string_view url, std::string_view scheme) {
  return lower_case(url.substr(0, scheme.size())) == scheme;
}

void check_bytes(std::size_t bytes) {
  if (bytes > kMostFileBytes) fail("it has over {} MiB; scale it down or compress it", kMostFileBytes >> 20);
}

// Tools break Base64 into lines, leave out its padding, or use the alphabet for URLs.
std::string read_data_url(std::string_view url) {
  const std::size_t comma = url.find(',');
  if (comma == std::string_view::npos || !lower_case(url.substr(0, comma)).ends_with(";base64"))
    fail("its data URL must begin like data:image/png;base64,");
  url.remove_prefix(comma + 1);
  std::string digits = url.find('%') == std::string_view::npos ? std::string(url) : net::unescape_url(url);
  std::erase_if(digits, [](char digit) { return digit == '=' || digit == ' ' || digit == '\n' || digit == '\r'; });
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  const std::size_t size = digits.size() * 3 / 4;
  digits.resize(round_up<std::size_t>(digits.size(), 4), 'A');
  std::string bytes(digits.size() / 4 * 3, 0);
  if (!std::in_range<int>(digits.size()) || EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                                            bytes_of(digits), static_cast<int>(digits.size())) < 0)
    fail("its data URL is not valid Base64");
  bytes.resize(size);
  return bytes;
}

// Links are followed first, and one message serves for all that is not there, so nothing shows of other folders.
std::string read_file_url(std::string_view url, const fs::path& folder) {
  if (folder.empty()) fail("file URLs need --allowed-local-media-path; send a data URL instead");
  std::error_code missing;
  const fs::path root = fs::canonical(folder, missing);
  const fs::path path = fs::canonical(net::unescape_url(url.substr(url.find("://") + 3)), missing);
  const bool is_inside = !root.empty() && std::ranges::mismatch(root, path).in1 == root.end();
  if (!is_inside || !fs::is_regular_file(path, missing))
    fail("there is no such file within --allowed-local-media-path");
  check_bytes(fs::file_size(path, missing));
  return read_file(path);
}

// Each redirect is checked as the first address is.
std::string download(std::string url, const UrlAccess& access, Clock::time_point deadline) {
  constexpr int kMostRedirects = 5;
  net::HttpClient client;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::optional<net::Url> parsed = net::parse_url(url);
    if (!parsed) fail("its URL{} is no valid HTTP address", redirects > 0 ? ", after a redirect," : "");
    const bool is_listed = std::ranges::any_of(access.domains, [&](const std::string& domain) {
      const std::string host = lower_case(parsed->host);
      return lower_case(domain) == host || '[' + lower_case(domain) + ']' == host;
    });
    if (!is_listed && !access.domains.empty()) fail("{:.256} is not among --allowed-media-domains", parsed->host);

    std::string bytes;
    const net::HttpResponse response = client.send({.url = url,
                                                    .only_public = !is_listed,
                                                    .receive =
                                                        [&](const net::HttpResponse&, std::string_view piece) {
                                                          check_bytes(bytes.size() + piece.size());
                                                          bytes += piece;
                                                        },
                                                    .is_cancelled = [&] { return Clock::now() > deadline; }});
    using Failure = net::HttpResponse::Failure;
    if (response.succeeded()) return bytes;
    if (response.failure == Failure::kNotPublic)
      fail("{:.256} has no public address; send a data URL, or list it in --allowed-media-domains", parsed->host);
    if (response.failure == Failure::kCancelled) fail("{:.256} took too long", parsed->host);
    if (response.failure != Failure::kNone) fail("{:.256} cannot be fetched from ({})", parsed->host, response.cause);
    if (response.redirect.empty()) fail("{:.256} answered with status {}", parsed->host, response.status);
    url = response.redirect;
  }
  fail("its URL is redirected more than {} times", kMostRedirects);
}

}  // namespace

bool needs_download(std::string_view url) { return has_scheme(url, "http://") || has_scheme(url, "https://"); }

std::string read_url(const std::string& url, const UrlAccess& access, Clock::time_point deadline) {
  if (has_scheme(url, "data:")) return read_data_url(url);
  if (url.find('\0') != std::string::npos) fail("its URL has a null character");
  if (has_scheme(url, "file://")) return read_file_url(url, access.local_folder);
  if (!needs_download(url)) fail("its URL must begin with data:, https://, http:// or file://");
  return download(url, access, deadline);
}

std::string data_url_of(std::string_view media_type, std::string_view bytes) {
  check_bytes(bytes.size());
  std::string digits(4 * divide_up<std::size_t>(bytes.size(), 3) + 1, 0);
  digits.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()), bytes_of(bytes),
                                static_cast<int>(bytes.size())));
  return fmt::format("data:{};base64,{}", media_type, digits);
}

}  // namespace outrider::media
