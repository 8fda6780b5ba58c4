#include "server/http/connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "base/log.h"

namespace outrider::http {
namespace {

constexpr Seconds kLingerTime{10};
constexpr double kSlowestBytesPerSecond = 1024;
// A reader may have good reasons to pause, such as a person at a debugger.
constexpr int kPatienceWithReaders = 10;
constexpr std::size_t kRequestOverheadBytes = 1024;

Refusal out_of_memory() {
  return {503, fmt::format("the server holds {} MiB of requests that it has yet to read; try again later",
                           kMaxHeldBytes >> 20)};
}

void release(std::string& text) { std::string().swap(text); }

// Not by strftime, whose names follow the locale.
std::string http_date() {
  constexpr std::array kDays{"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
  constexpr std::array kMonths{"Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  gmtime_r(&now, &utc);
  return fmt::format("{}, {:02} {} {} {:02}:{:02}:{:02} GMT", kDays.at(utc.tm_wday), utc.tm_mday,
                     kMonths.at(utc.tm_mon), utc.tm_year + 1900, utc.tm_hour, utc.tm_min, utc.tm_sec);
}

}  // namespace

Connection::Connection(std::unique_ptr<Transport> transport, const Context& context)
    : transport_(std::move(transport)), context_(context), charge_(context.capacity.open_charge()) {}

void Connection::start() { await_request(context_.timeouts.client); }

void Connection::close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  const auto self = shared_from_this();
  transport_->close();
  stream_ = nullptr;
  parser_.reset();
  release(input_);
  update_charge();
  context_.capacity.forget(*this);
  if (on_disconnect_) std::exchange(on_disconnect_, nullptr)();
  context_.on_close(this);
}

void Connection::drain() {
  draining_ = true;
  if (!is_answering() && !(state_ == State::kReceiving && parser_->has_head())) close();
}

void Connection::turn_away(const Refusal& refusal) {
  if (state_ == State::kReceiving) {
    refuse(refusal);
  } else if (state_ == State::kHandling) {
    begin_response(context_.application.refusal(head_, refusal.status, refusal.reason));
  }
}

void Connection::check_time(Clock::time_point now) {
  if (now > deadline_) return state_ == State::kReceiving ? refuse({408, "the request came too slowly"}) : close();
  const Seconds silence = context_.timeouts.stream_silence;
  if (stream_ && has_events_ && writing_.empty() && silence > Seconds::zero() && now - last_written_ >= silence) {
    add_to_stream(": keep-alive\n\n");
    flush();
  }
}

void Connection::send(Response response) {
  post([this, response = std::move(response)]() mutable { begin_response(std::move(response)); });
}

void Connection::resume() {
  post([this] { flush(); });
}

void Connection::on_disconnect(std::function<void()> callback) {
  post([this, callback = std::move(callback)] {
    if (state_ == State::kClosed) return callback();
    on_disconnect_ = callback;
    close_if_abandoned();
  });
}

void Connection::give_up_memory() { state_ == State::kReceiving ? refuse(out_of_memory()) : close(); }

void Connection::post(std::function<void()> task) {
  transport_->post([self = shared_from_this(), task = std::move(task)] { task(); });
}

void Connection::allow(Seconds time) {
  constexpr Seconds kLongest = std::chrono::years(10);  // Keeps the sum in the clock's range.
  deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(time, kLongest));
}

void Connection::await_request(Seconds patience) {
  state_ = State::kIdle;
  allow(patience);
  context_.capacity.wait_for(*this);
  if (!input_.empty()) receive();
  read();
}

void Connection::read() {
  if (input_ended_) return close_if_abandoned();
  const bool pipeline_full = state_ != State::kReceiving && input_.size() > kMaxHeaderBytes;
  if (reading_ || pipeline_full || state_ == State::kClosed) return;
  reading_ = true;
  transport_->read_some(received_, [self = shared_from_this()](std::size_t size) { self->on_read(size); });
}

void Connection::on_read(std::size_t size) {
  reading_ = false;
  if (state_ == State::kClosed) return;
  input_ended_ = size == 0;
  if (input_ended_) return close_if_abandoned();
  const bool wants_request = state_ == State::kIdle || state_ == State::kReceiving;
  if (wants_request || keep_alive_) input_.append(received_.data(), size);
  wants_request ? receive() : update_charge();
  read();
}

// A client that has only stopped sending looks like one that has left. It gets its answers, unless one is so costly
// that its route wants to hear of a disconnect.
void Connection::close_if_abandoned() {
  if (input_ended_ && (!is_answering() || on_disconnect_)) close();
}

void Connection::receive() {
  // Some clients end a body with a line break that they did not count.
  if (state_ == State::kIdle && input_.erase(0, input_.find_first_not_of("\r\n")).empty()) return update_charge();
  if (std::exchange(state_, State::kReceiving) == State::kIdle) {
    parser_.emplace();
    is_work_ = false;
    request_began_ = Clock::now();
    allow(context_.timeouts.client);
    context_.capacity.wait_for(*this);
  }
  parse();
  if (state_ != State::kReceiving || !parser_->has_head()) return;
  // A body earns time as it comes, so that one which trickles in runs out of it.
  const Seconds earned(static_cast<double>(parser_->body_bytes()) / kSlowestBytesPerSecond);
  allow(context_.timeouts.client + std::min<Seconds>(Seconds::zero(), earned - (Clock::now() - request_began_)));
}

void Connection::parse() {
  using Progress = RequestParser::Progress;
  Progress progress = parser_->feed(input_);
  if (progress == Progress::kHeadDone) {
    if (const auto objection = context_.hosts.objection(parser_->request())) return refuse(*objection);
    judge_head();
    progress = parser_->feed(input_);
  }
  if (progress == Progress::kRefused) return refuse(parser_->refusal());
  update_charge();
  const bool is_probe = progress == Progress::kDone && !is_work_;
  if (!is_probe && !context_.capacity.make_room_for(*this)) return refuse(out_of_memory());
  if (progress == Progress::kDone) dispatch();
}

void Connection::judge_head() {
  is_work_ = context_.application.is_work(parser_->request());
  if (!is_work_) parser_->discard_body();
  if (!parser_->awaits_continue()) return;
  output_ += "HTTP/1.1 100 Continue\r\n\r\n";
  flush();
}

void Connection::dispatch() {
  if (is_work_ && !context_.capacity.serve(*this)) {
    return refuse({503, fmt::format("the server is answering {} connections, which is its limit; try again later",
                                    context_.capacity.most_served())});
  }
  state_ = State::kHandling;
  deadline_ = Clock::time_point::max();
  chunked_ = parser_->takes_chunks();
  keep_alive_ = parser_->keeps_alive();
  head_only_ = parser_->is_head_only();

  std::unique_ptr<Charge> charge = context_.capacity.open_charge();
  charge->set(parser_->held_bytes() + kRequestOverheadBytes);
  Request request = std::move(parser_->request());
  request.arrived = Clock::now();
  request.charge = std::move(charge);
  head_ = {.method = request.method, .path = request.path};
  for (const char* name : {"origin", "x-request-id"}) head_.headers.emplace_back(name, request.header(name));
  parser_.reset();
  input_.shrink_to_fit();
  update_charge();
  context_.application.handle(std::move(request), shared_from_this());
}

void Connection::refuse(const Refusal& refusal) {
  state_ = State::kHandling;
  deadline_ = Clock::time_point::max();
  keep_alive_ = false;
  head_only_ = parser_->is_head_only();
  send(context_.application.refusal(parser_->request(), refusal.status, refusal.reason));
  parser_.reset();
  release(input_);
  update_charge();
}

void Connection::update_charge() { charge_->set(input_.size() + (parser_ ? parser_->held_bytes() : 0)); }

void Connection::begin_response(Response response) {
  if (state_ != State::kHandling) return;
  state_ = State::kResponding;
  head_ = {};
  keep_alive_ = keep_alive_ && !draining_;
  has_events_ = response.content_type.starts_with("text/event-stream");
  output_ += fmt::format("HTTP/1.1 {} {}\r\n", response.status, reason_phrase(response.status));
  response.headers.emplace_back("Date", http_date());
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
  if (!writing_.empty()) allow(kPatienceWithReaders * context_.timeouts.client);
  flush();
}

// Writes whatever is ready, and ends the response once nothing is left.
void Connection::flush() {
  if (!writing_.empty() || state_ == State::kClosed) return;
  if (stream_ && !pull()) return close();
  if (!output_.empty()) {
    writing_.swap(output_);
    written_ = 0;
    write();
  } else if (state_ == State::kResponding && !stream_) {
    end_response();
  }
}

// Returns false if the stream failed.
bool Connection::pull() {
  std::string piece;
  try {
    if (!stream_(piece)) stream_ = nullptr;
  } catch (const std::exception& error) {
    log::error("A streamed response failed: {}", error.what());
    return false;
  }
  if (!piece.empty()) add_to_stream(piece);
  if (!stream_ && chunked_) output_ += "0\r\n\r\n";
  return true;
}

void Connection::add_to_stream(std::string_view piece) {
  if (chunked_) output_ += fmt::format("{:x}\r\n", piece.size());
  output_ += piece;
  if (chunked_) output_ += "\r\n";
}

void Connection::write() {
  if (state_ == State::kResponding) allow(kPatienceWithReaders * context_.timeouts.client);
  transport_->write_some(std::string_view(writing_).substr(written_),
                         [this, self = shared_from_this()](std::size_t size) {
                           if (size == 0 || state_ == State::kClosed) return close();
                           written_ += size;
                           if (written_ < writing_.size()) return write();
                           writing_.clear();
                           last_written_ = Clock::now();
                           if (state_ == State::kResponding) deadline_ = Clock::time_point::max();
                           flush();
                         });
}

void Connection::end_response() {
  on_disconnect_ = nullptr;
  release(output_);
  release(writing_);
  if (draining_) return close();
  if (keep_alive_) return await_request(context_.timeouts.idle);
  // Closing with unread input would reset the connection, and the client might lose the response.
  state_ = State::kLingering;
  allow(kLingerTime);
  context_.capacity.wait_for(*this);
  transport_->end_output();
  release(input_);
  update_charge();
  read();
}

}  // namespace outrider::http
