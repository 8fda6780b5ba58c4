#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"
#include "server/http/settings.h"

namespace outrider::http {

inline constexpr std::chrono::seconds kTickInterval{1};

// What a server serves. Its methods run on the network thread, so they must be quick and must not throw.
class Application {
 public:
  virtual ~Application() = default;

  // Judges a request by its header. One that is not work, such as a probe or one without a key, arrives without its
  // body, and is answered even when the server is full.
  virtual bool is_work(const Request& head) const = 0;
  virtual void handle(Request request, std::shared_ptr<Responder> responder) = 0;
  // The response to a request that the server itself turns away. `head` is as much of it as was read.
  virtual Response refusal(const Request& head, int status, std::string_view reason) const = 0;
  // The server is about to stop. Every stream must end with an error; the server refuses the other open requests.
  virtual void end_streams(std::string_view reason) = 0;
  // Every kTickInterval.
  virtual void tick() = 0;
};

// An HTTP/1.1 server on one thread, which sleeps whenever no socket is ready. It must outlive its responders.
class Server {
 public:
  // Reads the certificates and takes the address, or throws Error. Clients that connect before `run` wait for it.
  explicit Server(const ServerSettings& settings);
  ~Server();

  std::string url() const;
  // Whether only this machine can connect.
  bool is_local() const;

  // Serves until SIGINT or SIGTERM. After SIGTERM, open requests get `grace` to finish, unless another signal comes.
  // Those that are still open then get an error.
  void run(Application& application, std::chrono::seconds grace);
  // Serves until another thread calls `stop`, and leaves signals alone.
  void run_until_stopped(Application& application);
  void stop();
  // From any thread: stops accepting, and gives open requests `grace` to finish.
  void drain(std::chrono::seconds grace);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider::http
