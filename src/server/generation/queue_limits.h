#pragma once

#include <atomic>
#include <cstdint>

#include "outrider/option_table.h"

namespace outrider::server {

class Metrics;

// What one call takes of the queue.
struct QueueCharge {
  std::int64_t prompts = 0;
  std::int64_t tokens = 0;        // Of the prompts that have no output yet.
  std::int64_t sample_bytes = 0;  // The memory of all samples but each prompt's first, and what else the call holds.
};

// Keeps the queue within its limits. A call with several prompts must leave some of the room that it finds, so that no
// one call locks the others out.
class QueueLimits {
 public:
  QueueLimits(const ServerOptions& options, Metrics& metrics) : options_(options), metrics_(metrics) {}

  // Throws InvalidRequest if not even an empty queue would take it.
  void check(const QueueCharge& charge) const;
  // Throws ApiError if there is no room now. Only one thread at a time may call it.
  void take(const QueueCharge& charge);
  void give_back(const QueueCharge& charge);

 private:
  const ServerOptions& options_;
  Metrics& metrics_;
  std::atomic<std::int64_t> prompts_ = 0;
  std::atomic<std::int64_t> tokens_ = 0;
  std::atomic<std::int64_t> sample_bytes_ = 0;
};

}  // namespace outrider::server
