#pragma once

#include <functional>
#include <string>
#include <string_view>

// The API from its user's side, whether a server answers it or this process does.
namespace outrider::client {

struct Reply {
  int status = 0;    // Zero if the request was cancelled.
  std::string body;  // Empty if it came as events.

  bool succeeded() const { return status / 100 == 2; }
};

// Both are optional, and are called on the thread that sends.
struct Listener {
  // Gets the data of each server-sent event. If it throws, the request is cancelled.
  std::function<void(std::string_view data)> on_event;
  // Asked at least once a second.
  std::function<bool()> cancelled;
};

class Client {
 public:
  virtual ~Client() = default;

  // Posts JSON to a route below /v1, or gets the route if `body` is empty. Throws Error if no whole reply comes.
  virtual Reply send(std::string_view route, const std::string& body, const Listener& listener) = 0;
};

// The message in the body of an error response or event, or failing that, how the body begins.
std::string describe_failure(std::string_view body);

}  // namespace outrider::client
