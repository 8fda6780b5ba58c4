#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "outrider/option_table.h"
#include "server/http/message.h"

namespace outrider::server {

// Which pages of other origins a browser may let call the server.
class Cors {
 public:
  explicit Cors(const ServerOptions& options);

  static bool is_preflight(const http::Request& request);
  http::Response answer_preflight(const http::Request& request) const;
  // What to add to the response to any request.
  http::Headers headers_for(const http::Request& request) const;

 private:
  // Empty if the request that the preflight announces is allowed.
  std::string objection(const http::Request& preflight) const;

  std::vector<std::string> origins_;  // These are in lower case.
  std::vector<std::string> methods_;
  std::vector<std::string> headers_;
  bool allows_credentials_;
};

}  // namespace outrider::server
