#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace outrider::http {

inline constexpr std::size_t kMaxBodyBytes = std::size_t{32} << 20;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;
inline constexpr std::chrono::seconds kTickInterval{10};

// What a server serves. Its methods run on the network thread, so they must be quick and must not throw.
class Application {
 public:
  virtual ~Application() = default;

  virtual void handle(Request request, std::shared_ptr<Responder> responder) = 0;
  // The response to bytes that are no acceptable HTTP request.
  virtual Response refusal(int status, std::string_view reason) const = 0;
  // Every kTickInterval.
  virtual void tick() = 0;
};

// An HTTP/1.1 server on one thread, which sleeps whenever no socket is ready. It must outlive its responders.
class Server {
 public:
  // Takes the port, or throws Error. Clients that connect before `run` wait for it.
  Server(const std::string& host, int port);
  ~Server();

  std::string url() const;
  bool is_loopback() const;

  // Serves until SIGINT or SIGTERM. After SIGTERM, open requests get `grace` to finish, unless another signal comes.
  void run(Application& application, std::chrono::seconds grace);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider::http
