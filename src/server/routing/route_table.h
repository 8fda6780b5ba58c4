#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "server/service.h"

namespace outrider::server {

struct Route {
  enum class Kind : std::uint8_t {
    kProbe,  // Needs no key, and is answered on the network thread, however busy the workers are.
    kApi,    // Needs the key, and runs on a worker.
    kSlow,   // Needs the key, and may download or wait, so it has workers of its own.
  };

  // Of a route that is off unless it is asked for.
  struct Switch {
    bool ServerOptions::* is_on = nullptr;
    std::string_view flags;
  };

  std::string_view method;
  std::string_view path;  // Without a final slash, so the page's is empty. It may have one {id}.
  Kind kind;
  void (*handler)(const Service&, const Call&);
  Switch needs;
  // The size of what the body refers to, which the handler reads as well.
  std::size_t (*referred_bytes)(const Service&, const Call&) = nullptr;
};

// Null if there is none.
const Route* find_route(std::string_view method, std::string_view path);
// Whether any method has a route there.
bool has_route(std::string_view path);
// Says why `find_route` found nothing.
http::Response no_such_route(std::string_view method, std::string_view path);

}  // namespace outrider::server
