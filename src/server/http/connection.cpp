#include "server/http/connection.h"

#include <fmt/core.h>

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cctype>
#include <optional>
#include <stdexcept>

#include "base/log.h"

namespace outrider::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;
using Parser = beast::http::request_parser<beast::http::string_body>;

// Longer than clients and proxies keep an idle connection, so that they close it first and never reuse a dead one.
constexpr std::chrono::seconds kReadTimeout{120};
constexpr std::chrono::seconds kWriteTimeout{600};
constexpr std::chrono::seconds kLingerTimeout{10};
constexpr std::size_t kReadBytes = 8192;

Request to_request(Parser::value_type message) {
  const std::string_view target = message.target();
  Request request{.method = message.method() == beast::http::verb::head ? "GET" : std::string(message.method_string()),
                  .path = std::string(target.substr(0, target.find('?'))),
                  .body = std::move(message.body()),
                  .arrived = Clock::now()};
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    request.headers.emplace_back(std::move(name), std::string(field.value()));
  }
  return request;
}

// A read is pending even while a request is being answered, which is how a disconnect is noticed at once.
class Http1Connection final : public Connection,
                              public Responder,
                              public std::enable_shared_from_this<Http1Connection> {
 public:
  Http1Connection(Socket socket, Application& application, std::function<void(const Connection*)> on_close)
      : executor_(socket.get_executor()),
        socket_(std::move(socket)),
        application_(application),
        on_close_(std::move(on_close)) {}

  void await_request() {
    state_ = State::kReceiving;
    deadline_ = Clock::now() + kReadTimeout;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    header_bytes_ = 0;
    head_only_ = false;
    parse();
    read();
  }

  void send(Response response) override {
    post([this, response = std::move(response)]() mutable { begin_response(std::move(response)); });
  }

  void resume() override {
    post([this] { flush(); });
  }

  void on_disconnect(std::function<void()> callback) override {
    post([this, callback = std::move(callback)] {
      if (state_ == State::kClosed) return callback();
      on_disconnect_ = callback;
    });
  }

  void close() override {
    if (std::exchange(state_, State::kClosed) == State::kClosed) return;
    ErrorCode ignored;
    socket_.close(ignored);
    stream_ = nullptr;
    if (on_disconnect_) std::exchange(on_disconnect_, nullptr)();
    on_close_(this);
  }

  void drain() override {
    draining_ = true;
    if (state_ == State::kReceiving || state_ == State::kLingering) close();
  }

  void expire(Clock::time_point now) override {
    if (now > deadline_) close();
  }

 private:
  enum class State : std::uint8_t { kReceiving, kHandling, kResponding, kLingering, kClosed };

  void post(std::function<void()> task) {
    asio::post(executor_, [self = shared_from_this(), task = std::move(task)] { task(); });
  }

  void read() {
    const bool pipeline_full = state_ != State::kReceiving && input_.size() > kMaxHeaderBytes;
    if (reading_ || pipeline_full || state_ == State::kClosed) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(received_), [self = shared_from_this()](ErrorCode error, std::size_t size) {
      self->reading_ = false;
      if (error) return self->close();
      self->on_read(size);
    });
  }

  void on_read(std::size_t size) {
    if (state_ != State::kLingering) {
      input_.commit(asio::buffer_copy(input_.prepare(size), asio::buffer(received_, size)));
    }
    if (state_ == State::kReceiving) {
      deadline_ = Clock::now() + kReadTimeout;
      parse();
    }
    read();
  }

  void parse() {
    while (input_.size() > 0 && !parser_->is_done()) {
      const bool had_header = parser_->is_header_done();
      const ErrorCode error = feed_parser();
      if (error == beast::http::error::need_more) return;
      if (error) return refuse(error);
      if (!had_header && !parser_->is_done() && beast::iequals(parser_->get()["Expect"], "100-continue")) {
        output_ += "HTTP/1.1 100 Continue\r\n\r\n";
        flush();
      }
    }
    if (parser_->is_done()) dispatch();
  }

  // The parser's own header limit holds for each call, not for their sum, and not for the framing of chunks.
  ErrorCode feed_parser() {
    const bool in_header = !parser_->is_header_done();
    ErrorCode error;
    try {
      const std::size_t used = parser_->put(input_.cdata(), error);
      input_.consume(used);
      if (in_header) header_bytes_ += used;
    } catch (const std::length_error&) {
      return beast::http::error::header_limit;
    }
    const std::size_t unfinished = error == beast::http::error::need_more ? input_.size() : 0;
    return header_bytes_ + unfinished > kMaxHeaderBytes ? beast::http::error::header_limit : error;
  }

  void dispatch() {
    state_ = State::kHandling;
    deadline_ = Clock::time_point::max();
    chunked_ = parser_->get().version() >= 11;
    keep_alive_ = chunked_ && parser_->keep_alive();
    head_only_ = parser_->get().method() == beast::http::verb::head;
    application_.handle(to_request(parser_->release()), shared_from_this());
  }

  void refuse(ErrorCode error) {
    state_ = State::kHandling;
    keep_alive_ = false;
    if (error == beast::http::error::body_limit) {
      send(application_.refusal(413, fmt::format("the request's body is larger than {} MiB", kMaxBodyBytes >> 20)));
    } else if (error == beast::http::error::header_limit) {
      send(application_.refusal(431, fmt::format("the request's header is larger than {} KiB", kMaxHeaderBytes >> 10)));
    } else {
      send(application_.refusal(400, "the request is not valid HTTP: " + error.message()));
    }
  }

  void begin_response(Response response) {
    if (state_ != State::kHandling) return;
    state_ = State::kResponding;
    keep_alive_ = keep_alive_ && !draining_;
    const std::string_view reason = beast::http::obsolete_reason(beast::http::int_to_status(response.status));
    output_ += fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason);
    if (!response.content_type.empty()) response.headers.emplace_back("Content-Type", response.content_type);
    if (!response.stream) response.headers.emplace_back("Content-Length", std::to_string(response.body.size()));
    if (response.stream && chunked_) response.headers.emplace_back("Transfer-Encoding", "chunked");
    if (!keep_alive_) response.headers.emplace_back("Connection", "close");
    for (const auto& [name, value] : response.headers) output_ += fmt::format("{}: {}\r\n", name, value);
    output_ += "\r\n";
    if (!head_only_) {
      output_ += response.body;
      stream_ = std::move(response.stream);
    }
    flush();
  }

  // Writes whatever is ready, and ends the response once nothing is left.
  void flush() {
    if (!writing_.empty() || state_ == State::kClosed) return;
    if (stream_ && !pull()) return close();
    if (output_.empty()) {
      if (state_ == State::kResponding && !stream_) end_response();
      return;
    }
    writing_.swap(output_);
    if (state_ == State::kResponding) deadline_ = Clock::now() + kWriteTimeout;
    asio::async_write(socket_, asio::buffer(writing_), [self = shared_from_this()](ErrorCode error, std::size_t) {
      if (error) return self->close();
      self->writing_.clear();
      if (self->state_ == State::kResponding) self->deadline_ = Clock::time_point::max();
      self->flush();
    });
  }

  // Returns false if the stream failed.
  bool pull() {
    std::string piece;
    try {
      if (!stream_(piece)) stream_ = nullptr;
    } catch (const std::exception& error) {
      log::error("A streamed response failed: {}", error.what());
      return false;
    }
    if (!piece.empty()) output_ += chunked_ ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : piece;
    if (!stream_ && chunked_) output_ += "0\r\n\r\n";
    return true;
  }

  void end_response() {
    on_disconnect_ = nullptr;
    output_.shrink_to_fit();
    writing_.shrink_to_fit();
    if (draining_) return close();
    if (keep_alive_) return await_request();
    // Closing with unread input would reset the connection, and the client might lose the response.
    state_ = State::kLingering;
    deadline_ = Clock::now() + kLingerTimeout;
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    input_.clear();
    read();
  }

  const Executor executor_;
  Socket socket_;
  Application& application_;
  std::function<void(const Connection*)> on_close_;
  State state_ = State::kReceiving;
  Clock::time_point deadline_;
  bool draining_ = false;

  std::array<char, kReadBytes> received_;
  beast::flat_buffer input_;
  std::optional<Parser> parser_;
  std::size_t header_bytes_ = 0;
  bool reading_ = false;

  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
  std::function<void()> on_disconnect_;
  BodyStream stream_;
  std::string output_;   // Waits for the write in progress.
  std::string writing_;  // Empty unless a write is in progress.
};

}  // namespace

std::shared_ptr<Connection> Connection::open(Socket socket, Application& application,
                                             std::function<void(const Connection*)> on_close) {
  const auto connection = std::make_shared<Http1Connection>(std::move(socket), application, std::move(on_close));
  connection->await_request();
  return connection;
}

}  // namespace outrider::http
