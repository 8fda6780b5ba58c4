#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "outrider/engine.h"
#include "server/generation/ledger.h"
#include "server/generation/queue_limits.h"
#include "server/generation/reply_format.h"
#include "server/service.h"

namespace outrider::server {

class WorkerPool;

// What a route asks of the engine.
struct Job {
  std::vector<Request> requests;  // One for each prompt, all with the same n.
  bool stream = false;
  std::unique_ptr<ReplyFormat> format;
  FieldNames field_names;
  std::int64_t held_bytes = 0;     // Of its images, or of a reply of many numbers.
  std::vector<ReplyCheck> checks;  // None, or one for each prompt, which may be null.
};

// The path from every generating API through the engine and back to the client. Safe to use from any thread.
class Generations {
 public:
  struct Pools {
    WorkerPool& quick;
    WorkerPool& large;  // For calls with many choices.
    WorkerPool& grammars;
  };

  Generations(Engine& engine, const Observers& observers, const Pools& pools, const ServerOptions& options);

  // Answers `call`, also if the job is invalid.
  void start(const Call& call, Job job);
  // The number of calls that the engine is working for.
  int load() const;
  // Ends them all with `error`.
  void fail_all(const ApiError& error);
  // Likewise, and later ones too.
  void close(const ApiError& error);

 private:
  class Generation;

  void launch(const Call& call, Job job);
  void admit(const std::shared_ptr<Generation>& generation);
  void release(const Generation& generation);

  Engine& engine_;
  const Observers observers_;
  const Pools pools_;
  QueueLimits limits_;

  mutable std::mutex mutex_;
  std::unordered_map<const Generation*, std::shared_ptr<Generation>> open_;
  std::optional<ApiError> closing_error_;
};

}  // namespace outrider::server
