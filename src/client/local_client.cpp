#include "client/local_client.h"

#include <limits>
#include <optional>
#include <utility>

#include "client/event_reader.h"
#include "outrider/error.h"
#include "server/api.h"

namespace outrider::client {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLongestWait(100);

// Keys, the queue's limits and the log of rejections are for other people's clients, and there are none.
Configuration without_guards(Configuration config) {
  config.server.api_keys.clear();
  config.server.disable_log_rejections = true;
  config.server.max_num_queued_reqs = std::numeric_limits<int>::max();
  config.server.max_num_queued_tokens.reset();
  return config;
}

}  // namespace

// One request. The Responder's methods are called from the server's threads, and the rest from the client's.
class LocalClient::Exchange final : public http::Responder, public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(LocalClient& owner, Listener listener, std::function<void(Reply)> on_reply)
      : owner_(owner), listener_(std::move(listener)), on_reply_(std::move(on_reply)) {}

  void send(http::Response response) override {
    owner_.post(
        [self = shared_from_this(), response = std::move(response)]() mutable { self->begin(std::move(response)); });
  }

  void resume() override {
    owner_.post([self = shared_from_this()] { self->read_stream(); });
  }

  // Not posted, because a client that has cancelled may not wait again for a long time.
  void on_disconnect(std::function<void()> callback) override {
    std::unique_lock lock(mutex_);
    if (!closed_) return on_disconnect_.swap(callback);
    lock.unlock();
    callback();
  }

  void cancel() {
    if (const std::function<void()> on_disconnect = close()) on_disconnect();
  }

 private:
  void begin(http::Response response) {
    if (closed_) return;
    reply_ = {response.status, std::move(response.body)};
    stream_ = std::move(response.stream);
    stream_ ? read_stream() : finish();
  }

  void read_stream() {
    if (!stream_) return;
    std::string piece;
    const bool more = stream_(piece);
    events_.read(piece, listener_.on_event);
    if (!more) finish();
  }

  void finish() {
    close();
    on_reply_(std::move(reply_));
  }

  // The server's callbacks own this object, so it must let go of them.
  std::function<void()> close() {
    stream_ = nullptr;
    owner_.open_.erase(shared_from_this());
    const std::lock_guard lock(mutex_);
    closed_ = true;
    return std::exchange(on_disconnect_, nullptr);
  }

  LocalClient& owner_;
  const Listener listener_;
  const std::function<void(Reply)> on_reply_;
  Reply reply_;
  http::BodyStream stream_;
  EventReader events_;

  std::mutex mutex_;
  bool closed_ = false;
  std::function<void()> on_disconnect_;
};

LocalClient::LocalClient(Configuration config)
    : api_(server::open_api(without_guards(std::move(config)),
                            [this](const std::string& reason) { post([reason] { throw Error(reason); }); })),
      last_tick_(SteadyClock::now()) {}

LocalClient::~LocalClient() {
  for (const std::shared_ptr<Exchange>& exchange : std::exchange(open_, {})) exchange->cancel();
}

Reply LocalClient::send(std::string_view route, const std::string& body, const Listener& listener) {
  std::optional<Reply> reply;
  const auto exchange = open(route, body, listener, [&](Reply whole) { reply = std::move(whole); });
  try {
    while (!reply && !(listener.cancelled && listener.cancelled())) wait();
  } catch (...) {
    exchange->cancel();
    throw;
  }
  if (!reply) exchange->cancel();
  return std::move(reply).value_or(Reply{});
}

void LocalClient::start(std::string_view route, std::string body, std::function<void(Reply)> on_reply) {
  open(route, std::move(body), {}, std::move(on_reply));
}

void LocalClient::wait() {
  std::unique_lock lock(mutex_);
  arrived_.wait_for(lock, kLongestWait, [this] { return !tasks_.empty(); });
  const std::deque<std::function<void()>> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const std::function<void()>& task : tasks) task();
  if (SteadyClock::now() - last_tick_ < http::kTickInterval) return;
  last_tick_ = SteadyClock::now();
  api_->tick();
}

std::shared_ptr<LocalClient::Exchange> LocalClient::open(std::string_view route, std::string body, Listener listener,
                                                         std::function<void(Reply)> on_reply) {
  const auto exchange = std::make_shared<Exchange>(*this, std::move(listener), std::move(on_reply));
  open_.insert(exchange);
  api_->handle({.method = body.empty() ? "GET" : "POST",
                .path = "/v1" + std::string(route),
                .headers = {{"content-type", "application/json"}},
                .body = std::move(body),
                .arrived = SteadyClock::now()},
               exchange);
  return exchange;
}

void LocalClient::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  arrived_.notify_one();
}

}  // namespace outrider::client
