#include "server/traces/tracer.h"

#include <pthread.h>

#include <utility>

#include "base/log.h"
#include "base/start_thread.h"
#include "server/traces/collector.h"
#include "server/traces/otlp.h"

namespace outrider::server {
namespace {

constexpr std::size_t kMostQueued = 8192;
constexpr std::size_t kBatchSize = 512;
constexpr std::chrono::seconds kTimeToFlush{1};

}  // namespace

Tracer::Tracer(TraceSettings settings)
    : settings_(std::move(settings)), thread_(start_thread([this] {
        pthread_setname_np(pthread_self(), "outrider-traces");
        for (auto batch = await_batch(); !batch.empty() && !is_out_of_time(); batch = await_batch()) send(batch);
      })) {}

void Tracer::add(Span span) {
  const std::lock_guard lock(mutex_);
  if (stopping_ || queue_.size() >= kMostQueued) return;
  queue_.push_back(std::move(span));
  if (queue_.size() == 1 || queue_.size() == kBatchSize) wake_.notify_one();
}

void Tracer::stop() {
  if (!thread_.joinable()) return;
  stop_by_ = Clock::now() + kTimeToFlush;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

// Empty once the tracer is stopping and nothing is left.
std::vector<Span> Tracer::await_batch() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
  wake_.wait_for(lock, settings_.delay, [this] { return stopping_ || queue_.size() >= kBatchSize; });
  std::vector<Span> batch;
  for (; !queue_.empty() && batch.size() < kBatchSize; queue_.pop_front()) batch.push_back(std::move(queue_.front()));
  return batch;
}

// An outage is logged when it begins and when it ends.
void Tracer::send(const std::vector<Span>& batch) {
  try {
    send_to_collector(settings_, encode_spans(settings_.resource, batch), [this] { return is_out_of_time(); });
    if (std::exchange(is_failing_, false)) log::info("The collector takes spans again");
  } catch (const std::exception& error) {
    if (std::exchange(is_failing_, true)) return;
    log::warning("Spans are dropped, as the collector at --otlp-traces-endpoint does not take them by {}: {}",
                 settings_.is_grpc ? "gRPC" : "HTTP", error.what());
  }
}

std::unique_ptr<Tracer> open_tracer(const std::string& endpoint) {
  return endpoint.empty() ? nullptr : std::make_unique<Tracer>(read_trace_settings(endpoint));
}

}  // namespace outrider::server
