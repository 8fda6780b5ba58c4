#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/lower_case.h"

namespace outrider::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

class Charge;

struct Request {
  std::string method;  // HEAD arrives as GET.
  std::string path;    // Without the query.
  Headers headers;     // With names in lower case.
  std::string body;
  std::chrono::steady_clock::time_point arrived;
  std::string query;                     // Without its question mark.
  std::shared_ptr<const Charge> charge;  // While any copy lives, the request counts against the server's memory.

  // Of the query, in lower case, for those that are words. Empty if there is none.
  std::string parameter(std::string_view name) const {
    const std::string all = lower_case('&' + query + '&');
    const std::size_t at = all.find('&' + std::string(name) + '=');
    const std::size_t start = at + name.size() + 2;
    return at == std::string::npos ? "" : all.substr(start, all.find('&', start) - start);
  }
  bool is_set(std::string_view name, bool usual = false) const {
    const std::string value = parameter(name);
    return value.empty() ? usual : value == "true" || value == "1";
  }

  // Empty if there is no such header.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

// Appends as much of a body as is ready, and returns whether more will follow. It is called on the network thread,
// and only once the client has taken the last piece, so a slow client holds up nothing but its own stream.
using BodyStream = std::function<bool(std::string& out)>;

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  BodyStream stream;  // If set, it replaces `body`.
  Headers headers;
  std::string cause;  // Of an error, for the log. Unlike the body, it never quotes a prompt.
};

// The way back to the client of one request. Every method is safe to call from any thread and returns at once.
class Responder {
 public:
  virtual ~Responder() = default;

  // Exactly once for each request.
  virtual void send(Response response) = 0;
  // Tells that the response's stream has more to give.
  virtual void resume() = 0;
  // Before `send`. The callback runs on the network thread if the client leaves before the response is complete.
  // It replaces any earlier one.
  virtual void on_disconnect(std::function<void()> callback) = 0;
};

}  // namespace outrider::http
