#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/loaded_model.h"
#include "engine/sequence.h"

namespace outrider {

// Checks requests and turns them into sequences, on the caller's thread.
class Admission {
 public:
  Admission(const LoadedModel& loaded, const EngineOptions& options);

  void validate(const Request& request) const;
  std::vector<std::unique_ptr<Sequence>> admit(Request request, OutputSink sink);

 private:
  const Vocabulary& vocabulary_of(const Request& request) const;

  const LoadedModel& loaded_;
  int max_logprobs_;
  ScoreReport score_mode_;
  bool by_priority_;
  std::uint64_t seed_;
  std::atomic<RequestId> last_id_ = 0;
};

}  // namespace outrider
