#include "server/generations.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/log.h"
#include "server/metrics.h"
#include "server/worker_pool.h"

namespace outrider::server {

// One call's requests. The engine's thread merges their output into what is unsent, and wakes another thread only when
// there is something to do: to write a stream that has caught up, or a whole reply at its end.
class Generations::Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Generations& owner, const Call& call, Job& job)
      : owner_(owner),
        call_{.request = {.arrived = call.request.arrived},
              .responder = call.responder,
              .id = call.id,
              .send_id = call.send_id},
        stream_(job.stream),
        n_(job.requests.front().params.n),
        prompts_(static_cast<int>(job.requests.size())),
        adapter_(job.requests.front().adapter),
        format_(std::move(job.format)),
        field_names_(std::move(job.field_names)),
        choices_(job.requests.size() * n_),
        unfinished_(prompts_ * n_),
        unfinished_of_prompt_(prompts_, n_) {
    for (int i = 0; i < unfinished_; ++i) choices_[i].usage.prompt_tokens = std::ssize(job.requests[i / n_].prompt);
  }

  int prompts() const { return prompts_; }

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
    log::error("Request {} failed: {}", call_.id, error.what());
    cancel();
    stream_ ? call_.responder->resume() : call_.respond(format_->refusal(error));
  }

 private:
  struct Choice {
    Usage usage;
    int unsent = -1;  // Its place in `unsent_`.
    bool begun = false;
    std::optional<Clock::time_point> last_token;
  };

  // Returns false if the call has been cancelled.
  bool submit(int prompt, Request request) {
    const int room = owner_.engine_.info().max_model_len - static_cast<int>(request.prompt.size());
    owner_.metrics_.record_prompt(n_, request.params.max_tokens.value_or(room));
    const RequestId id =
        owner_.engine_.submit(std::move(request), [self = shared_from_this(), prompt](OutputDelta delta) {
          delta.index += prompt * self->n_;
          self->receive(std::move(delta));
        });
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
    const std::vector<RequestId> ids = std::exchange(ids_, {});
    lock.unlock();
    for (const RequestId id : ids) owner_.engine_.abort(id);
    owner_.release(*this);
  }

  // On the engine's thread.
  void receive(OutputDelta delta) {
    std::unique_lock lock(mutex_);
    account(delta);
    if (ended_) return;
    if (delta.finish && delta.finish->reason == FinishReason::kError) {
      // Leaves the call unfinished, so that only `fail` ends it.
      return owner_.workers_.post([self = shared_from_this(), finish = *delta.finish] {
        self->fail(finish.error_field.empty()
                       ? ApiError::internal(finish.error)
                       : ApiError::from(InvalidRequest(finish.error_field, finish.error), self->field_names_));
      });
    }
    const bool caught_up = unsent_.empty();
    const bool last = delta.finish && --unfinished_ == 0;
    ended_ = last;
    keep(std::move(delta));
    lock.unlock();

    if (last) owner_.release(*this);
    if (stream_ && caught_up) call_.responder->resume();
    if (!stream_ && last) owner_.workers_.post([self = shared_from_this()] { self->respond_whole(); });
  }

  void keep(OutputDelta delta) {
    Choice& choice = choices_[delta.index];
    if (choice.unsent < 0) {
      choice.unsent = static_cast<int>(unsent_.size());
      unsent_.push_back({.output = std::move(delta), .first = !std::exchange(choice.begun, true)});
    } else {
      unsent_[choice.unsent].output.append(std::move(delta));
    }
    unsent_[choice.unsent].usage = choice.usage;
  }

  // Updates usage and metrics.
  void account(const OutputDelta& delta) {
    Metrics& metrics = owner_.metrics_;
    Choice& choice = choices_[delta.index];
    Usage& usage = choice.usage;
    usage.completion_tokens += std::ssize(delta.tokens);
    usage.cached_tokens = std::max<std::int64_t>(usage.cached_tokens, delta.cached_prompt_tokens);
    if (!delta.tokens.empty()) {
      const Clock::time_point now = Clock::now();
      choice.last_token ? metrics.record_next_token(now - *choice.last_token)
                        : metrics.record_first_token(now - call_.request.arrived);
      choice.last_token = now;
    }
    if (!delta.finish) return;
    usage.accepted_draft_tokens = delta.finish->accepted_draft_tokens;
    usage.rejected_draft_tokens = delta.finish->rejected_draft_tokens;
    metrics.record_sample({*delta.finish, call_.request.arrived, static_cast<int>(usage.prompt_tokens),
                           static_cast<int>(usage.completion_tokens)});
    if (const int prompt = delta.index / n_; --unfinished_of_prompt_[prompt] == 0) {
      std::int64_t longest = 0;
      for (int i = prompt * n_; i < (prompt + 1) * n_; ++i)
        longest = std::max(longest, choices_[i].usage.completion_tokens);
      metrics.record_longest_sample(static_cast<int>(longest));
    }
  }

  // Once every choice has ended, so nothing changes any more. A prompt counts once, whatever n is.
  Usage total_usage() const {
    Usage total;
    for (int i = 0; i < std::ssize(choices_); ++i) {
      const Usage& usage = choices_[i].usage;
      if (i % n_ == 0) {
        total.prompt_tokens += usage.prompt_tokens;
        total.cached_tokens += usage.cached_tokens;
      }
      total.completion_tokens += usage.completion_tokens;
      total.accepted_draft_tokens += usage.accepted_draft_tokens;
      total.rejected_draft_tokens += usage.rejected_draft_tokens;
    }
    return total;
  }

  // On a worker, once every choice has ended.
  void respond_whole() {
    try {
      std::vector<ChoiceDelta> choices;
      for (const Choice& choice : choices_) choices.push_back(std::move(unsent_[choice.unsent]));
      call_.respond(json_response(format_->whole(choices, total_usage())));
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
    if (ended) error_ ? format_->write_error(*error_, out) : format_->write_end(total_usage(), out);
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

  std::mutex mutex_;
  std::vector<Choice> choices_;
  std::vector<ChoiceDelta> unsent_;
  int unfinished_;
  std::vector<int> unfinished_of_prompt_;
  std::vector<RequestId> ids_;
  std::optional<ApiError> error_;
  bool ended_ = false;  // Nothing more will be added to the reply.
  bool cancelled_ = false;
};

Generations::Generations(Engine& engine, Metrics& metrics, WorkerPool& workers, WorkerPool& grammar_workers,
                         const ServerOptions& options)
    : engine_(engine), metrics_(metrics), workers_(workers), grammar_workers_(grammar_workers), options_(options) {}

// A grammar can take seconds to compile, so it holds up no request that has none.
void Generations::start(const Call& call, Job job) {
  if (!job.requests.front().params.structured_output) return launch(call, std::move(job));
  grammar_workers_.post([this, call, held = std::make_shared<Job>(std::move(job))] { launch(call, std::move(*held)); });
}

void Generations::launch(const Call& call, Job job) {
  const auto generation = std::make_shared<Generation>(*this, call, job);
  std::size_t prompt_tokens = 0;
  try {
    for (const Request& request : job.requests) {
      engine_.validate(request);
      prompt_tokens += request.prompt.size();
    }
    admit(generation);
  } catch (const std::exception& error) {
    return generation->refuse(error);
  }
  if (options_.enable_log_requests) {
    log::info("Request {} to {}: {} prompt(s), {} tokens", call.id, call.request.path, job.requests.size(),
              prompt_tokens);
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

void Generations::admit(const std::shared_ptr<Generation>& generation) {
  const std::lock_guard lock(mutex_);
  if (open_prompts_ >= options_.max_num_queued_reqs) {
    throw ApiError::unavailable(fmt::format(
        "the queue is full with {} prompt(s); try again later, or raise --max-num-queued-reqs", open_prompts_));
  }
  open_.emplace(generation.get(), generation);
  open_prompts_ += generation->prompts();
}

void Generations::release(const Generation& generation) {
  const std::lock_guard lock(mutex_);
  if (open_.erase(&generation) > 0) open_prompts_ -= generation.prompts();
}

}  // namespace outrider::server
