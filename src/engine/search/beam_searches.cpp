#include "engine/search/beam_searches.h"

namespace outrider {

void BeamSearches::note(const Sequence& sequence) {
  if (sequence.request->beams) under_way_.emplace(sequence.request->id, sequence.request);
}

bool BeamSearches::advance() {
  const bool has_any = !under_way_.empty();
  std::erase_if(under_way_, [&](const auto& entry) {
    BeamSequences& beams = *entry.second->beams;
    for (auto& fork : beams.advance()) scheduler_.add(std::move(fork));
    return !beams.has_offers();
  });
  return has_any;
}

bool BeamSearches::conclude(Sequences& removed, EngineStats& totals) {
  bool has_failed = false;
  Sequences all = std::exchange(removed, {});
  for (auto& sequence : all) {
    BeamSequences* beams = sequence->request->beams.get();
    if (beams == nullptr) {
      removed.push_back(std::move(sequence));
      continue;
    }
    if (!sequence->is_discarded && !beams->is_over()) {
      beams->fail(sequence->reply.take().value().finish.value());
      has_failed = true;
    }
    if (!beams->is_over()) continue;
    under_way_.erase(sequence->request->id);
    for (auto& sample : beams->take_samples()) {
      totals.generated_tokens += sample->size() - sample->request->prompt_size;
      removed.push_back(std::move(sample));
    }
  }
  return has_failed;
}

}  // namespace outrider
