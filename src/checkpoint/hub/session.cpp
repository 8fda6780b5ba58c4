#include "checkpoint/hub/session.h"

#include <fmt/core.h>

#include <utility>

#include "base/host.h"
#include "net/url.h"

namespace outrider {
namespace {

constexpr int kMaxRedirects = 10;

HubResponse unusable(std::string cause, std::string origin) {
  return {{net::HttpResponse::Failure::kUnusable, std::move(cause), std::move(origin)}};
}

}  // namespace

HubSession::HubSession(const std::string& trusted_url, std::string token)
    : trusted_origin_(net::origin_of(trusted_url)), token_(std::move(token)) {}

// Redirects are followed here, so that each hop is checked before it gets the token.
HubResponse HubSession::send(const HubRequest& request) {
  std::string url = request.url;
  bool was_token_refused = false;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HubResponse response = send_hop(request, url);
    was_token_refused |= response.was_token_refused;
    response.was_token_refused = was_token_refused;
    if (response.failure != HubResponse::Failure::kNone || !response.header(request.final_header).empty() ||
        response.redirect.empty())
      return response;
    url = response.redirect;
  }
  return unusable("it redirects without end", net::origin_of(url));
}

HubResponse HubSession::send_hop(const HubRequest& request, const std::string& url) {
  const bool authorize = !token_.empty() && net::origin_of(url) == trusted_origin_;
  HubResponse response = send_once(request, url, authorize);
  if (!authorize || (response.status != 401 && response.status != 403)) return response;
  HubResponse anonymous = send_once(request, url, false);
  anonymous.was_token_refused = true;
  // With 403 the token is known, and its own answer says best why it may not read this.
  if (response.status == 403 && anonymous.status >= 400) return response;
  return anonymous;
}

HubResponse HubSession::send_once(const HubRequest& request, const std::string& url, bool authorize) {
  const std::string origin = net::origin_of(url);
  if (origin.empty()) return unusable("it is not an http:// or https:// address", net::without_secrets(url));
  using Method = net::HttpRequest::Method;
  net::HttpRequest hop{.url = url,
                       .method = request.receive ? Method::kGet : Method::kHead,
                       .connect_timeout = request.timeout,
                       .silence_timeout = request.timeout,
                       .receive = [&](const net::HttpResponse& response, std::string_view piece) {
                         if (response.succeeded()) request.receive(response, piece);
                       }};
  if (authorize) hop.headers.push_back("Authorization: Bearer " + token_);
  if (request.first_byte > 0 || request.last_byte)
    hop.range = fmt::format("{}-{}", request.first_byte, request.last_byte ? std::to_string(*request.last_byte) : "");
  // The Hub's own client reads this spelling too, and libcurl does not.
  if (origin.starts_with("http:") && !environment("http_proxy")) hop.proxy = environment("HTTP_PROXY");
  return {http_.send(hop)};
}

}  // namespace outrider
