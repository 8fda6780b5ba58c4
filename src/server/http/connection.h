#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/http/capacity.h"
#include "server/http/hosts.h"
#include "server/http/request_parser.h"
#include "server/http/server.h"
#include "server/http/transport.h"

namespace outrider::http {

// One client's requests, answered in order. A read is pending even while a request is being answered, which is how a
// disconnect is noticed at once. All methods but a responder's are for the network thread only.
class Connection final : public Responder, public Capacity::Client, public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  // What the connections of a server share.
  struct Context {
    Application& application;
    Capacity& capacity;
    const Hosts& hosts;
    Timeouts timeouts;
    std::function<void(const Connection*)> on_close;
  };

  Connection(std::unique_ptr<Transport> transport, const Context& context);

  void start();
  void close() override;
  // Closes as soon as no request is open.
  void drain();
  // Refuses the open request, unless its response has begun.
  void turn_away(const Refusal& refusal);
  // Gives up on a client that is too slow, and keeps a silent stream alive.
  void check_time(Clock::time_point now);

  void send(Response response) override;
  void resume() override;
  void on_disconnect(std::function<void()> callback) override;

 private:
  enum class State : std::uint8_t { kIdle, kReceiving, kHandling, kResponding, kLingering, kClosed };

  bool holds_memory() const override { return charge_->bytes() > 0; }
  void give_up_memory() override;
  bool is_answering() const { return state_ == State::kHandling || state_ == State::kResponding; }

  void post(std::function<void()> task);
  void allow(Seconds time);

  void await_request(Seconds patience);
  void read();
  void on_read(std::size_t size);
  void close_if_abandoned();
  void receive();
  void parse();
  void judge_head();
  void dispatch();
  void refuse(const Refusal& refusal);
  void update_charge();

  void begin_response(Response response);
  void flush();
  bool pull();
  void add_to_stream(std::string_view piece);
  void write();
  void end_response();

  const std::unique_ptr<Transport> transport_;
  const Context& context_;
  State state_ = State::kIdle;
  Clock::time_point deadline_;
  bool draining_ = false;

  std::array<char, 8192> received_;
  std::string input_;
  std::optional<RequestParser> parser_;   // While receiving.
  const std::unique_ptr<Charge> charge_;  // For those two.
  Clock::time_point request_began_;
  Request head_;  // What a refusal needs of the request that is being handled.
  bool is_work_ = false;
  bool reading_ = false;
  bool input_ended_ = false;

  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
  bool has_events_ = false;
  std::function<void()> on_disconnect_;
  BodyStream stream_;
  std::string output_;   // Waits for the write in progress.
  std::string writing_;  // Empty unless a write is in progress.
  std::size_t written_ = 0;
  Clock::time_point last_written_;
};

}  // namespace outrider::http
