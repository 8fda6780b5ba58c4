#include "server/http/server.h"

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <cstring>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "server/http/connection.h"
#include "server/http/socket_file.h"
#include "server/http/socket_transport.h"

namespace outrider::http {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

// For clients to take the errors that end their requests.
constexpr std::chrono::milliseconds kTimeForErrors{500};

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

// One timer serves all connections, so it must be finer than the silence that a stream may keep.
Clock::duration check_interval(const Timeouts& timeouts) {
  if (timeouts.stream_silence <= Seconds::zero()) return kTickInterval;
  const auto interval = std::clamp<Seconds>(timeouts.stream_silence / 4, std::chrono::milliseconds(10), kTickInterval);
  return std::chrono::duration_cast<Clock::duration>(interval);
}

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const ServerSettings& settings) : timeouts_(settings.timeouts), tls_(open_tls(settings.tls)) {
    settings.socket_path.empty() ? listen_on_port(settings.host, settings.port) : listen_at_path(settings.socket_path);
    hosts_ = Hosts(settings, is_local_ && !socket_file_);
  }

  const std::string& url() const { return url_; }
  bool is_local() const { return is_local_; }

  void stop_on_signals(std::chrono::seconds grace) {
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    await_signal(grace);
  }

  void stop() { context_.stop(); }

  void drain_soon(std::chrono::seconds grace) {
    asio::post(context_, [this, grace] {
      if (acceptor_.is_open()) drain(grace);
    });
  }

  void run(Application& application) {
    shared_.emplace(Connection::Context{application, capacity_, hosts_, timeouts_, [this](const Connection* key) {
                                          connections_.erase(key);
                                          stop_if_drained();
                                        }});
    accept();
    repeat(check_timer_, check_interval(timeouts_), &Impl::check_connections);
    repeat(tick_timer_, kTickInterval, &Impl::tick);
    context_.run();
    stop_listening();
    for (const auto& connection : open_connections()) connection->close();
  }

 private:
  ErrorCode listen(const Protocol::endpoint& endpoint) {
    ErrorCode error;
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(asio::socket_base::reuse_address(true), error);
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(kMaxConnections, error);
    return error;
  }

  void listen_on_port(const std::string& host, int port) {
    tcp::endpoint endpoint = resolve(context_, host, port);
    if (const ErrorCode error = listen(endpoint)) {
      const bool port_at_fault = error == asio::error::address_in_use || error == asio::error::access_denied;
      fail("cannot listen on {}: {}; choose another {}", describe(endpoint), error.message(),
           port_at_fault ? "port with --port" : "address with --host");
    }
    // For port 0, the system has chosen one.
    std::memcpy(endpoint.data(), acceptor_.local_endpoint().data(), endpoint.size());
    url_ = fmt::format("{}://{}", tls_ ? "https" : "http", describe(endpoint));
    is_local_ = endpoint.address().is_loopback();
  }

  void listen_at_path(const std::string& path) {
    clear_socket_path(path);
    if (const ErrorCode error = listen(asio::local::stream_protocol::endpoint(path))) {
      fail("cannot listen on {}: {}; choose another path with --uds", path, error.message());
    }
    socket_file_.emplace(path);
    url_ = "unix:" + path;
  }

  // The file goes first, while no other server could take it for stale and put its own there.
  void stop_listening() {
    socket_file_.reset();
    acceptor_.close();
  }

  void accept() {
    acceptor_.async_accept([this](ErrorCode error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return accept_later(error);
      if (!socket_file_) socket.set_option(tcp::no_delay(true), error);
      const auto connection =
          std::make_shared<Connection>(open_transport(std::move(socket), tls_ ? &*tls_ : nullptr), *shared_);
      connections_.emplace(connection.get(), connection);
      connection->start();
      accept();
    });
  }

  // Out of file descriptors, trying again at once would spin.
  void accept_later(ErrorCode error) {
    log::warning("Cannot accept a connection: {}", error.message());
    retry_timer_.expires_after(std::chrono::seconds(1));
    retry_timer_.async_wait([this](ErrorCode) { accept(); });
  }

  void repeat(Timer& timer, Clock::duration interval, void (Impl::*task)()) {
    timer.expires_after(interval);
    timer.async_wait([this, &timer, interval, task](ErrorCode) {
      (this->*task)();
      repeat(timer, interval, task);
    });
  }

  void check_connections() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : open_connections()) connection->check_time(now);
  }

  void tick() {
    if (tls_) tls_->refresh();
    shared_->application.tick();
  }

  void await_signal(std::chrono::seconds grace) {
    signals_.async_wait([this, grace](ErrorCode, int signal) {
      if (is_giving_up_) return context_.stop();
      drain(signal == SIGTERM && acceptor_.is_open() ? grace : std::chrono::seconds(0));
      await_signal(grace);
    });
  }

  void drain(std::chrono::seconds grace) {
    stop_listening();
    for (const auto& connection : open_connections()) connection->drain();
    if (!connections_.empty() && grace.count() > 0) {
      log::info("Finishing {} open request(s), for at most {} s", connections_.size(), grace.count());
    }
    grace_timer_.expires_after(grace);
    grace_timer_.async_wait([this](ErrorCode replaced) {
      if (!replaced && !is_giving_up_) give_up();
    });
    stop_if_drained();
  }

  void give_up() {
    constexpr const char* kReason = "the server is shutting down, and did not finish this request; send it again";
    is_giving_up_ = true;
    log::warning("Ending {} open request(s) with an error", connections_.size());
    shared_->application.end_streams(kReason);
    // After the responses that the application has just sent.
    asio::post(context_, [this] {
      for (const auto& connection : open_connections()) connection->turn_away({503, kReason});
    });
    grace_timer_.expires_after(kTimeForErrors);
    grace_timer_.async_wait([this](ErrorCode) { context_.stop(); });
  }

  void stop_if_drained() {
    if (!acceptor_.is_open() && connections_.empty()) context_.stop();
  }

  // A copy, because a connection that closes leaves the map.
  std::vector<std::shared_ptr<Connection>> open_connections() const {
    std::vector<std::shared_ptr<Connection>> open;
    open.reserve(connections_.size());
    for (const auto& [key, connection] : connections_) open.push_back(connection);
    return open;
  }

  const Timeouts timeouts_;
  std::optional<TlsContext> tls_;
  std::string url_;
  bool is_local_ = true;
  Hosts hosts_;
  Capacity capacity_;
  std::optional<Connection::Context> shared_;
  bool is_giving_up_ = false;

  asio::io_context context_{1};
  asio::basic_socket_acceptor<Protocol, Executor> acceptor_{context_};
  std::optional<SocketFile> socket_file_;
  asio::basic_signal_set<Executor> signals_{context_};
  Timer check_timer_{context_};
  Timer tick_timer_{context_};
  Timer retry_timer_{context_};
  Timer grace_timer_{context_};
  std::unordered_map<const Connection*, std::shared_ptr<Connection>> connections_;
};

Server::Server(const ServerSettings& settings) : impl_(std::make_unique<Impl>(settings)) {}

Server::~Server() = default;

std::string Server::url() const { return impl_->url(); }

bool Server::is_local() const { return impl_->is_local(); }

void Server::run(Application& application, std::chrono::seconds grace) {
  impl_->stop_on_signals(grace);
  impl_->run(application);
}

void Server::run_until_stopped(Application& application) { impl_->run(application); }

void Server::stop() { impl_->stop(); }

void Server::drain(std::chrono::seconds grace) { impl_->drain_soon(grace); }

}  // namespace outrider::http
