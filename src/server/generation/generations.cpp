#include "server/generation/generations.h"

#include <atomic>
#include <optional>
#include <utility>

#include "base/log.h"
#include "server/logs/rejection_log.h"
#include "server/logs/request_log.h"
#include "server/worker_pool.h"

namespace outrider::server {
namespace {

constexpr std::int64_t kBytesPerSample = 2048;  // Beside its copy of the prompt.
constexpr std::int64_t kMostQuickChoices = 64;

QueueCharge charge_of(const Job& job) {
  const std::vector<Request>& requests = job.requests;
  QueueCharge charge{.prompts = std::ssize(requests)};
  for (const Request& request : requests) charge.tokens += std::ssize(request.prompt);
  const std::int64_t bytes = charge.prompts * kBytesPerSample + charge.tokens * std::int64_t{sizeof(TokenId)};
  charge.sample_bytes = (requests.front().params.candidates() - std::int64_t{1}) * bytes + job.held_bytes;
  return charge;
}

}  // namespace

// One call's requests. The engine's thread merges their output into what is unsent, and wakes another thread only when
// there is something to do: to write a stream that has caught up, or a whole reply at its end.
class Generations::Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Generations& owner, const Call& call, Job& job)
      : owner_(owner),
        call_{.request = {.path = call.request.path},
              .responder = call.responder,
              .id = call.id,
              .send_id = call.send_id},
        stream_(job.stream),
        n_(job.requests.front().params.n),
        prompts_(static_cast<int>(job.requests.size())),
        adapter_(job.requests.front().adapter),
        format_(std::move(job.format)),
        field_names_(std::move(job.field_names)),
        checks_(std::move(job.checks)),
        charge_(charge_of(job)),
        choices_(job.requests.size() * n_),
        ledger_(owner.observers_, call, job.requests, owner.engine_.info().max_model_len),
        unfinished_(prompts_ * n_) {
    for (const Request& request : job.requests) queued_tokens_.push_back(std::ssize(request.prompt));
  }

  const QueueCharge& charge() const { return charge_; }

  // Instead of `start`.
  void refuse(const std::exception& error) { call_.respond(format_->refusal(ApiError::from(error, field_names_))); }

  void start(std::vector<Request> requests) {
    call_.responder->on_disconnect([self = shared_from_this()] { self->cancel(); });
    if (stream_) {
      call_.respond({.content_type = "text/event-stream; charset=utf-8",
                     .stream = [self = shared_from_this()](std::string& out) { return self->write_events(out); },
                     .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
    }
    try {
      for (int prompt = 0; prompt < prompts_; ++prompt) {
        if (!submit(prompt, std::move(requests[prompt]))) break;
      }
    } catch (const std::exception& error) {
      fail(ApiError::from(error, field_names_));
    }
  }

  // Not on the engine's thread.
  void fail(const ApiError& error) {
    {
      const std::lock_guard lock(mutex_);
      if (ended_) return;
      ended_ = true;
      error_ = error;
    }
    // What is wrong with a request may quote it.
    log::write(error.status() == 500 ? log::Level::kError : log::Level::kDebug,
               fmt::format("Request {} failed: {}", call_.id, error.what()));
    // A stream has had its status, so the router sees no error.
    if (stream_) owner_.observers_.rejections.write(call_.id, call_.request.path, error.status(), error.cause());
    cancel();
    stream_ ? call_.responder->resume() : call_.respond(format_->refusal(error));
  }

 private:
  struct Choice {
    int unsent = -1;  // Its place in `unsent_`.
    bool begun = false;
    OutputDelta whole;  // Only if it is to be checked.
  };

  WorkerPool& workers() const {
    return std::ssize(choices_) > kMostQuickChoices ? owner_.pools_.large : owner_.pools_.quick;
  }

  // Returns false if the call has been cancelled.
  bool submit(int prompt, Request request) {
    ledger_.record_prompt(prompt);
    request.group = first_id_;
    const RequestId id =
        owner_.engine_.submit(std::move(request), [self = shared_from_this(), prompt](OutputDelta delta) {
          delta.index += prompt * self->n_;
          self->receive(std::move(delta));
        });
    if (!first_id_) first_id_ = id;
    std::unique_lock lock(mutex_);
    ids_.push_back(id);
    if (!cancelled_) return true;
    lock.unlock();
    owner_.engine_.abort(id);
    return false;
  }

  void cancel() {
    std::unique_lock lock(mutex_);
    ended_ = cancelled_ = true;
    for (int prompt = 0; prompt < prompts_; ++prompt) leave_queue(prompt);
    const std::vector<RequestId> ids = std::exchange(ids_, {});
    lock.unlock();
    for (const RequestId id : ids) owner_.engine_.abort(id);
    owner_.release(*this);
  }

  void leave_queue(int prompt) {
    if (queued_tokens_[prompt] > 0) owner_.limits_.give_back({.tokens = std::exchange(queued_tokens_[prompt], 0)});
  }

  // On the engine's thread.
  void receive(OutputDelta delta) {
    std::unique_lock lock(mutex_);
    ledger_.record(delta);
    const int prompt = delta.index / n_;
    leave_queue(prompt);
    if (ended_) return;
    if (delta.finish && delta.finish->reason == FinishReason::kError) {
      // Leaves the call unfinished, so that only `fail` ends it.
      return owner_.pools_.quick.post([self = shared_from_this(), finish = *delta.finish] {
        self->fail(finish.error_field.empty()
                       ? ApiError::internal(finish.error)
                       : ApiError::from(InvalidRequest(finish.error_field, finish.error), self->field_names_));
      });
    }
    if (!checks_.empty() && checks_[prompt]) {
      choices_[delta.index].whole.append(
          {.text = delta.text, .tokens = delta.tokens, .finish = delta.finish, .text_ends = delta.text_ends});
      if (delta.finish) return workers().post([self = shared_from_this(), delta] { self->check(delta); });
    }
    deliver(std::move(delta), lock);
  }

  // On a worker. A choice's last delta waits for the verdict, so that a client sees no finish_reason before it.
  void check(const OutputDelta& last) {
    try {
      checks_[last.index / n_](choices_[last.index].whole);
    } catch (const std::exception& error) {
      return fail(ApiError::from(error, field_names_));
    }
    std::unique_lock lock(mutex_);
    if (!ended_) deliver(last, lock);
  }

  void deliver(OutputDelta delta, std::unique_lock<std::mutex>& lock) {
    const bool caught_up = unsent_.empty();
    const bool last = delta.finish && --unfinished_ == 0;
    ended_ = last;
    keep(std::move(delta));
    lock.unlock();

    if (last) owner_.release(*this);
    if (stream_ && caught_up) call_.responder->resume();
    if (!stream_ && last) workers().post([self = shared_from_this()] { self->respond_whole(); });
  }

  void keep(OutputDelta delta) {
    Choice& choice = choices_[delta.index];
    const Usage& usage = ledger_.usage(delta.index);
    if (choice.unsent < 0) {
      choice.unsent = static_cast<int>(unsent_.size());
      unsent_.push_back({.output = std::move(delta), .first = !std::exchange(choice.begun, true)});
    } else {
      unsent_[choice.unsent].output.append(std::move(delta));
    }
    unsent_[choice.unsent].usage = usage;
  }

  // On a worker, once every choice has ended.
  void respond_whole() {
    try {
      std::vector<ChoiceDelta> choices;
      for (const Choice& choice : choices_) choices.push_back(std::move(unsent_[choice.unsent]));
      call_.respond(json_response(format_->whole(choices, ledger_.total_usage())));
    } catch (const std::exception& error) {
      refuse(error);
    }
  }

  // On the network thread. Returns whether more will follow.
  bool write_events(std::string& out) {
    std::unique_lock lock(mutex_);
    const std::vector<ChoiceDelta> deltas = std::exchange(unsent_, {});
    for (const ChoiceDelta& delta : deltas) choices_[delta.output.index].unsent = -1;
    const bool ended = ended_;
    lock.unlock();

    for (const ChoiceDelta& delta : deltas) format_->write_delta(delta, out);
    if (ended) error_ ? format_->write_error(*error_, out) : format_->write_end(ledger_.total_usage(), out);
    return !ended;
  }

  Generations& owner_;
  const Call call_;  // Without the request's body, which may be large.
  const bool stream_;
  const int n_;
  const int prompts_;
  const std::shared_ptr<Adapter> adapter_;  // The format may use its tokenizer after it has been unloaded.
  const std::unique_ptr<ReplyFormat> format_;
  const FieldNames field_names_;
  const std::vector<ReplyCheck> checks_;
  const QueueCharge charge_;
  std::optional<RequestId> first_id_;

  std::mutex mutex_;
  std::vector<Choice> choices_;
  std::vector<ChoiceDelta> unsent_;
  Ledger ledger_;
  int unfinished_;
  std::vector<std::int64_t> queued_tokens_;  // What each prompt adds to the owner's count.
  std::vector<RequestId> ids_;
  std::optional<ApiError> error_;
  bool ended_ = false;  // Nothing more will be added to the reply.
  bool cancelled_ = false;
};

Generations::Generations(Engine& engine, const Observers& observers, const Pools& pools, const ServerOptions& options)
    : engine_(engine), observers_(observers), pools_(pools), limits_(options, observers.metrics) {}

// A grammar can take seconds to compile, and so can very many choices to set up. Neither holds up other requests.
void Generations::start(const Call& call, Job job) {
  for (Request& request : job.requests) request.tenant = call.tenant;
  try {
    limits_.check(charge_of(job));
  } catch (const InvalidRequest& error) {
    return call.respond(job.format->refusal(ApiError::from(error, job.field_names)));
  }
  const bool is_compiled = engine_.is_compiled(job.requests.front());
  if (is_compiled && std::ssize(job.requests) * job.requests.front().params.candidates() <= kMostQuickChoices)
    return launch(call, std::move(job));
  const auto has_left = std::make_shared<std::atomic<bool>>();
  call.responder->on_disconnect([has_left] { *has_left = true; });
  WorkerPool& pool = is_compiled ? pools_.large : pools_.grammars;
  pool.post([this, call, has_left, held = std::make_shared<Job>(std::move(job))] {
    if (*has_left) return call.respond(ApiError::unavailable("the client has left").response());
    launch(call, std::move(*held));
  });
}

void Generations::launch(const Call& call, Job job) {
  try {
    for (const Request& request : job.requests) engine_.validate(request);
  } catch (const std::exception& error) {
    return call.respond(job.format->refusal(ApiError::from(error, job.field_names)));
  }
  // Its size follows from n, so it is made only once that has been checked.
  const auto generation = std::make_shared<Generation>(*this, call, job);
  try {
    observers_.log.write_request(call, job.requests, engine_.tokenizer());
    admit(generation);  // Last, because only a generation that has started gives its place back.
  } catch (const std::exception& error) {
    return generation->refuse(error);
  }
  generation->start(std::move(job.requests));
}

int Generations::load() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(open_.size());
}

void Generations::fail_all(const ApiError& error) {
  std::unique_lock lock(mutex_);
  const auto open = open_;
  lock.unlock();
  for (const auto& [key, generation] : open) generation->fail(error);
}

void Generations::close(const ApiError& error) {
  {
    const std::lock_guard lock(mutex_);
    closing_error_ = error;
  }
  fail_all(error);
}

void Generations::admit(const std::shared_ptr<Generation>& generation) {
  const std::lock_guard lock(mutex_);
  if (closing_error_) throw ApiError(*closing_error_);
  limits_.take(generation->charge());
  open_.emplace(generation.get(), generation);
}

// Its tokens leave the queue one prompt at a time.
void Generations::release(const Generation& generation) {
  const std::lock_guard lock(mutex_);
  if (open_.erase(&generation) == 0) return;
  limits_.give_back({.prompts = generation.charge().prompts, .sample_bytes = generation.charge().sample_bytes});
}

}  // namespace outrider::server
