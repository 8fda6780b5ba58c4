#include "server/generation/queue_limits.h"

#include "base/error.h"
#include "server/metrics/metrics.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

// A request of a few bytes can ask for thousands of samples, and no other limit on the queue counts them.
constexpr std::int64_t kMostSampleBytes = std::int64_t{2} << 30;

// Seven eighths, rounded down.
std::int64_t most_for_one_call(std::int64_t room) { return room - room / 8 - (room % 8 > 0 ? 1 : 0); }

// A single prompt cannot be split, so any room will do for it.
bool fits(const QueueCharge& charge, std::int64_t amount, std::int64_t room) {
  return room > 0 && (charge.prompts == 1 || amount <= most_for_one_call(room));
}

}  // namespace

void QueueLimits::check(const QueueCharge& charge) const {
  const auto check_one = [&](std::int64_t amount, std::int64_t limit, const char* what, const char* flag) {
    if (fits(charge, amount, limit)) return;
    reject("prompt", "the request has {} {}, and one with several prompts may have {}, which is 7/8 of {}; split it",
           amount, what, most_for_one_call(limit), flag);
  };
  check_one(charge.prompts, options_.max_num_queued_reqs, "prompts", "--max-num-queued-reqs");
  if (const auto limit = options_.max_num_queued_tokens)
    check_one(charge.tokens, *limit, "prompt tokens", "--max-num-queued-tokens");
}

void QueueLimits::take(const QueueCharge& charge) {
  const auto refuse = [&](Metrics::QueueLimit limit, const std::string& contents, const char* remedy) {
    metrics_.record_rejection(limit);
    throw ApiError::unavailable(fmt::format("the queue is full with {}; try again later, or {}", contents, remedy));
  };
  if (const std::int64_t prompts = prompts_; !fits(charge, charge.prompts, options_.max_num_queued_reqs - prompts))
    refuse(Metrics::QueueLimit::kRequests, fmt::format("{} prompt(s)", prompts), "raise --max-num-queued-reqs");
  if (const std::int64_t tokens = tokens_;
      options_.max_num_queued_tokens && !fits(charge, charge.tokens, *options_.max_num_queued_tokens - tokens)) {
    refuse(Metrics::QueueLimit::kTokens, fmt::format("{} prompt token(s)", tokens), "raise --max-num-queued-tokens");
  }
  if (charge.sample_bytes > 0 && sample_bytes_ + charge.sample_bytes > kMostSampleBytes)
    refuse(Metrics::QueueLimit::kRequests, fmt::format("{} GiB of samples and images", kMostSampleBytes >> 30),
           "lower n");
  prompts_ += charge.prompts;
  tokens_ += charge.tokens;
  sample_bytes_ += charge.sample_bytes;
}

void QueueLimits::give_back(const QueueCharge& charge) {
  prompts_ -= charge.prompts;
  tokens_ -= charge.tokens;
  sample_bytes_ -= charge.sample_bytes;
}

}  // namespace outrider::server
