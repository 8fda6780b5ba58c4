#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/traces/span.h"
#include "server/traces/trace_settings.h"

namespace outrider::server {

// Sends spans to a collector in batches, from its own thread. A collector that is slow or dead costs only spans.
class Tracer {
 public:
  explicit Tracer(TraceSettings settings);
  ~Tracer() { stop(); }

  // From any thread. It never waits: a span that finds the queue full is dropped.
  void add(Span span);
  // Gives the collector a second to take what is left.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<Span> await_batch();
  void send(const std::vector<Span>& batch);
  bool is_out_of_time() const { return Clock::now() > stop_by_.load(); }

  const TraceSettings settings_;
  bool is_failing_ = false;
  std::atomic<Clock::time_point> stop_by_ = Clock::time_point::max();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Span> queue_;
  bool stopping_ = false;
  std::thread thread_;
};

// Null for an empty endpoint. Throws Error for wrong settings, but does not try to reach the collector.
std::unique_ptr<Tracer> open_tracer(const std::string& endpoint);

}  // namespace outrider::server
