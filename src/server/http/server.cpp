#include "server/http/server.h"

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "server/http/connection.h"

namespace outrider::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// Prefers IPv4, since that is where most clients look for a name such as localhost.
tcp::endpoint resolve(asio::io_context& context, const std::string& host, int port) {
  ErrorCode error;
  const auto found = asio::ip::basic_resolver<tcp, Executor>(context).resolve(host, std::to_string(port), error);
  if (error || host.empty()) fail("--host '{}' names no address; give one of this machine's, or 0.0.0.0 for all", host);
  const auto v4 =
      std::find_if(found.begin(), found.end(), [](const auto& e) { return e.endpoint().address().is_v4(); });
  return (v4 == found.end() ? found.begin() : v4)->endpoint();
}

std::string describe(const tcp::endpoint& endpoint) {
  const std::string address = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? "[" + address + "]" : address, endpoint.port());
}

}  // namespace

class Server::Impl {
 public:
  Impl(const std::string& host, int port) : endpoint_(resolve(context_, host, port)) {
    try {
      acceptor_.open(endpoint_.protocol());
      acceptor_.set_option(asio::socket_base::reuse_address(true));
      acceptor_.bind(endpoint_);
      acceptor_.listen();
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      const bool port_at_fault =
          error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied;
      fail("cannot listen on {}: {}; choose another {}", describe(endpoint_), error.code().message(),
           port_at_fault ? "port with --port" : "address with --host");
    }
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }

  void run(Application& application, std::chrono::seconds grace) {
    application_ = &application;
    grace_ = grace;
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    await_signal();
    accept();
    schedule_tick();
    context_.run();
    for (const auto& connection : open_connections()) connection->close();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](ErrorCode error, asio::basic_stream_socket<tcp, Executor> socket) {
      if (!acceptor_.is_open()) return;
      if (error) return accept_later(error);
      socket.set_option(tcp::no_delay(true), error);
      const auto connection = Connection::open(Socket(std::move(socket)), *application_, [this](const Connection* key) {
        connections_.erase(key);
        stop_if_drained();
      });
      connections_.emplace(connection.get(), connection);
      accept();
    });
  }

  // Out of file descriptors, trying again at once would spin.
  void accept_later(ErrorCode error) {
    log::warning("Cannot accept a connection: {}", error.message());
    retry_timer_.expires_after(std::chrono::seconds(1));
    retry_timer_.async_wait([this](ErrorCode) { accept(); });
  }

  void schedule_tick() {
    tick_timer_.expires_after(kTickInterval);
    tick_timer_.async_wait([this](ErrorCode) {
      for (const auto& connection : open_connections()) connection->expire(Clock::now());
      application_->tick();
      schedule_tick();
    });
  }

  void await_signal() {
    signals_.async_wait([this](ErrorCode, int signal) {
      if (signal == SIGINT || !acceptor_.is_open()) return context_.stop();
      drain();
      await_signal();
    });
  }

  void drain() {
    acceptor_.close();
    for (const auto& connection : open_connections()) connection->drain();
    if (!connections_.empty()) {
      log::info("Finishing {} open request(s), for at most {} s", connections_.size(), grace_.count());
    }
    grace_timer_.expires_after(grace_);
    grace_timer_.async_wait([this](ErrorCode) { context_.stop(); });
    stop_if_drained();
  }

  void stop_if_drained() {
    if (!acceptor_.is_open() && connections_.empty()) context_.stop();
  }

  // A copy, because a connection that closes leaves the map.
  std::vector<std::shared_ptr<Connection>> open_connections() const {
    std::vector<std::shared_ptr<Connection>> open;
    for (const auto& [key, connection] : connections_) open.push_back(connection);
    return open;
  }

  asio::io_context context_{1};
  tcp::endpoint endpoint_;
  asio::basic_socket_acceptor<tcp, Executor> acceptor_{context_};
  asio::basic_signal_set<Executor> signals_{context_};
  Timer tick_timer_{context_};
  Timer retry_timer_{context_};
  Timer grace_timer_{context_};
  std::unordered_map<const Connection*, std::shared_ptr<Connection>> connections_;
  Application* application_ = nullptr;
  std::chrono::seconds grace_{};
};

Server::Server(const std::string& host, int port) : impl_(std::make_unique<Impl>(host, port)) {}

Server::~Server() = default;

std::string Server::url() const { return "http://" + describe(impl_->endpoint()); }

bool Server::is_loopback() const { return impl_->endpoint().address().is_loopback(); }

void Server::run(Application& application, std::chrono::seconds grace) { impl_->run(application, grace); }

}  // namespace outrider::http
