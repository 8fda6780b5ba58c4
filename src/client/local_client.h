#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>

#include "client/client.h"

namespace outrider {
struct Configuration;
}

namespace outrider::http {
class Application;
}

namespace outrider::client {

// The server's routes in this process, with no socket. The thread that uses it stands in for the network thread.
class LocalClient final : public Client {
 public:
  // Loads the model.
  explicit LocalClient(Configuration config);
  ~LocalClient() override;

  Reply send(std::string_view route, const std::string& body, const Listener& listener) override;

  // Returns at once. A later `wait` calls `on_reply`.
  void start(std::string_view route, std::string body, std::function<void(Reply)> on_reply);
  // Delivers what has arrived, after waiting up to a tenth of a second for something to. Throws Error if the engine
  // can never run again.
  void wait();

  http::Application& api() { return *api_; }

 private:
  class Exchange;

  std::shared_ptr<Exchange> open(std::string_view route, std::string body, Listener listener,
                                 std::function<void(Reply)> on_reply);
  // From any thread.
  void post(std::function<void()> task);

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::function<void()>> tasks_;
  std::unordered_set<std::shared_ptr<Exchange>> open_;
  std::unique_ptr<http::Application> api_;  // After the tasks, because its threads post them until it is destroyed.
  std::chrono::steady_clock::time_point last_tick_;
};

}  // namespace outrider::client
