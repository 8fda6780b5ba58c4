#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/loading/loaded_model.h"
#include "engine/scheduling/sequence.h"
#include "grammar/grammar_cache.h"

namespace outrider {

// Checks requests and turns them into sequences, on the caller's thread.
class Admission {
 public:
  Admission(const LoadedModel& loaded, const EngineOptions& options);

  // Returns the request's grammar, which only compiling can check. It is null without a structured output.
  std::shared_ptr<const grammar::Compiled> validate(const Request& request) const;
  bool is_compiled(const Request& request) const;
  std::vector<std::unique_ptr<Sequence>> admit(Request request, OutputSink sink);
  // Later requests get new scopes, in which nothing has been cached.
  void reset_prefix_cache();

  // Throws InvalidRequest for another engine's adapter.
  const Vocabulary& vocabulary_of(const Request& request) const;

 private:
  grammar::Demand demand_of(const Request& request) const;
  std::optional<PoolingRules> pooling_rules_of(const Request& request) const;
  grammar::GrammarCache& grammars_of(const Request& request) const;

  const LoadedModel& loaded_;
  int max_logprobs_;
  ScoreReport score_mode_;
  bool by_priority_;
  bool any_whitespace_;
  bool constrains_reasoning_;
  mutable std::mutex mutex_;
  mutable std::map<std::int64_t, grammar::GrammarCache>
      grammars_;  // By tenant, since a quick answer shows what is cached.
  std::uint64_t seed_;
  std::atomic<std::uint64_t> epoch_ = 0;  // After a reset it is random, so that no earlier process has had it.
  std::atomic<RequestId> last_id_ = 0;
};

}  // namespace outrider
