#include "server/http/socket_transport.h"

#include <boost/asio/post.hpp>
#include <utility>

namespace outrider::http {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

auto on_completion(Transport::Done done) {
  return [done = std::move(done)](ErrorCode error, std::size_t bytes) { done(error ? 0 : bytes); };
}

class PlainTransport : public Transport {
 public:
  explicit PlainTransport(Socket socket) : executor_(socket.get_executor()), socket_(std::move(socket)) {}

  void read_some(std::span<char> buffer, Done done) override {
    socket_.async_read_some(asio::buffer(buffer.data(), buffer.size()), on_completion(std::move(done)));
  }

  void write_some(std::string_view bytes, Done done) override {
    socket_.async_write_some(asio::buffer(bytes.data(), bytes.size()), on_completion(std::move(done)));
  }

  void end_output() override {
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void close() override {
    ErrorCode ignored;
    socket_.close(ignored);
  }

  void post(std::function<void()> task) final { asio::post(executor_, std::move(task)); }

 protected:
  Socket& socket() { return socket_; }

 private:
  const Executor executor_;
  Socket socket_;
};

// OpenSSL works on the socket itself. Asio's TLS stream would keep 68 KiB of buffers for each connection.
class TlsTransport final : public PlainTransport {
 public:
  TlsTransport(Socket accepted, const TlsContext& context)
      : PlainTransport(std::move(accepted)), session_(context, socket().native_handle()) {
    socket().non_blocking(true);
  }

  void read_some(std::span<char> buffer, Done done) override {
    attempt([this, buffer] { return session_.read(buffer); }, std::move(done));
  }

  void write_some(std::string_view bytes, Done done) override {
    attempt([this, bytes] { return session_.write(bytes); }, std::move(done));
  }

  void end_output() override {
    session_.say_goodbye();
    PlainTransport::end_output();
  }

  void close() override {
    if (socket().is_open()) session_.say_goodbye();
    PlainTransport::close();
  }

 private:
  void attempt(std::function<TlsSession::Outcome()> operation, Done done) {
    using Need = TlsSession::Need;
    // After a close, the descriptor's number may be another client's.
    const TlsSession::Outcome outcome = socket().is_open() ? operation() : TlsSession::Outcome{};
    if (outcome.need == Need::kNothing) return post([done = std::move(done), bytes = outcome.bytes] { done(bytes); });
    socket().async_wait(outcome.need == Need::kInput ? Socket::wait_read : Socket::wait_write,
                        [this, operation = std::move(operation), done = std::move(done)](ErrorCode error) mutable {
                          error ? done(0) : attempt(std::move(operation), std::move(done));
                        });
  }

  TlsSession session_;
};

}  // namespace

std::unique_ptr<Transport> open_transport(Socket socket, const TlsContext* tls) {
  if (tls != nullptr) return std::make_unique<TlsTransport>(std::move(socket), *tls);
  return std::make_unique<PlainTransport>(std::move(socket));
}

}  // namespace outrider::http
