#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http/request_parser.h"
#include "server/http/settings.h"

namespace outrider::http {

// The names by which clients may call the server. A web page can point its own name at a loopback address, and its
// requests are then of the same origin: only their Host tells them apart.
class Hosts {
 public:
  Hosts() = default;  // Allows all.
  Hosts(const ServerSettings& settings, bool is_loopback);

  std::optional<Refusal> objection(const Request& head) const;

 private:
  bool allows(const std::string& name) const;

  bool is_checked_ = false;
  bool is_loopback_ = false;
  std::vector<std::string> names_;
};

}  // namespace outrider::http
