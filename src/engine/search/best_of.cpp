#include "engine/search/best_of.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace outrider {
namespace {

// A failure comes first, so that the client hears of it.
double score_of(const OutputDelta& sample) {
  const FinishReason reason = sample.finish.value().reason;
  if (reason == FinishReason::kError || reason == FinishReason::kAbort) return std::numeric_limits<double>::infinity();
  double sum = 0;
  for (const TokenLogprobs& token : sample.logprobs) sum += token.chosen.logprob;
  return sum;
}

}  // namespace

OutputSink keeping_best(OutputSink sink, int count, int kept, bool keeps_logprobs) {
  return
      [=, sink = std::move(sink), samples = std::vector<OutputDelta>(count), left = count](OutputDelta delta) mutable {
        OutputDelta& sample = samples[delta.index];
        sample.append(std::move(delta));
        if (!sample.finish || --left > 0) return;
        std::vector<std::pair<double, int>> ranked;
        for (const OutputDelta& whole : samples) ranked.emplace_back(-score_of(whole), whole.index);
        std::ranges::sort(ranked);
        for (int index = 0; index < kept; ++index) {
          OutputDelta& best = samples[ranked[index].second];
          best.index = index;
          if (!keeps_logprobs) best.logprobs.clear();
          sink(std::move(best));
        }
      };
}

}  // namespace outrider
