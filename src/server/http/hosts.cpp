#include "server/http/hosts.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/asio/ip/address.hpp>

#include "base/lower_case.h"

namespace outrider::http {
namespace {

// In lower case, and without a port, an IPv6 address's brackets or the root's dot.
std::string host_name(std::string_view host) {
  const std::size_t colon = host.find_last_not_of("0123456789");
  if (colon != std::string_view::npos && host[colon] == ':' &&
      (host.find(':') == colon || host.substr(0, colon).ends_with(']'))) {
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.size() > 1 && host.ends_with('.')) host.remove_suffix(1);
  return lower_case(host);
}

}  // namespace

// Nobody can register these names. Docker Desktop's containers reach their host's loopback by the last.
Hosts::Hosts(const ServerSettings& settings, bool is_loopback)
    : is_checked_((is_loopback && !settings.needs_keys) || !settings.allowed_hosts.empty()),
      is_loopback_(is_loopback),
      names_{host_name(settings.host), "localhost", "*.localhost", "host.docker.internal"} {
  for (const std::string& host : settings.allowed_hosts) names_.push_back(host_name(host));
}

// A request without a Host is no browser's.
std::optional<Refusal> Hosts::objection(const Request& head) const {
  for (const auto& [key, value] : head.headers) {
    if (!is_checked_ || key != "host" || value.empty() || allows(host_name(value))) continue;
    return Refusal{403,
                   fmt::format("the Host '{:.256}' is not a name of this server; if it is a proxy's, allow it with "
                               "--allowed-hosts",
                               value)};
  }
  return std::nullopt;
}

bool Hosts::allows(const std::string& name) const {
  boost::system::error_code error;
  const boost::asio::ip::address address = boost::asio::ip::make_address(name, error);
  if (!error && (!is_loopback_ || address.is_loopback() || address.is_unspecified())) return true;
  return std::ranges::any_of(names_, [&](std::string_view allowed) {
    return allowed == name || allowed == "*" || (allowed.starts_with("*.") && name.ends_with(allowed.substr(1)));
  });
}

}  // namespace outrider::http
