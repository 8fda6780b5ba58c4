#include "engine/search/beam_sequences.h"

#include <algorithm>

namespace outrider {
namespace {

// What forbids or favours tokens still applies, so the scores are taken after that.
SamplingRules rules_of_beams(const SamplingRules& own, int alternatives) {
  SamplingParams params = own.params;
  params.temperature = params.min_p = params.presence_penalty = params.frequency_penalty = 0;
  params.top_p = params.repetition_penalty = 1;
  params.top_k = 0;
  params.logprobs = std::clamp(own.report ? own.report->alternatives : 0, std::min(alternatives, own.vocabulary->size),
                               own.vocabulary->size);
  params.speculation = false;
  params.stop.clear();
  return {std::move(params), *own.vocabulary, {.processed = true}, own.grammar};
}

void discard(Sequence*& sequence) {
  if (sequence == nullptr) return;
  sequence->is_discarded = true;
  std::exchange(sequence, nullptr)->reply.end(FinishReason::kAbort);
}

void append(Sequence& sequence, TokenId token) {
  sequence.tokens.push_back(token);
  sequence.sampler.append(token);
}

}  // namespace

BeamSequences::BeamSequences(Sequences samples)
    : samples_(std::move(samples)), search_(samples_.front()->request->rules) {}

std::unique_ptr<Sequence> BeamSequences::start(Sequences samples) {
  const auto beams = std::make_shared<BeamSequences>(std::move(samples));
  const Sequence& sample = *beams->samples_.front();
  const Submission& own = *sample.request;
  const std::shared_ptr<Submission> request(
      new Submission{.id = own.id,
                     .group = own.group,
                     .tenant = own.tenant,
                     .adapter = own.adapter,
                     .rules = rules_of_beams(own.rules, beams->search_.alternatives()),
                     .prompt_size = own.prompt_size,
                     .priority = own.priority,
                     .scope = own.scope,
                     .lasting_scope = own.lasting_scope,
                     .sink = own.sink,
                     .images = own.images,
                     .beams = beams});
  auto first = std::make_unique<Sequence>(request, sample.tokens, 0, 0);
  beams->request_ = request;
  beams->sequences_ = {first.get()};
  return first;
}

// After a preemption a sequence offers again, with the same bits.
void BeamSequences::offer(Sequence& sequence, std::vector<Logprob> top) {
  search_.offer(static_cast<int>(std::ranges::find(sequences_, &sequence) - sequences_.begin()), std::move(top));
  sequence.is_parked = true;
  for (const auto& sample : samples_) {
    if (!sample->reply.has_started()) sample->reply.start_like(sequence.reply);
  }
}

bool BeamSequences::has_offers() const {
  for (int beam = 0; !is_over_ && beam < search_.beams(); ++beam) {
    if (search_.has_offer(beam)) return true;
  }
  return false;
}

// If those that have yet to offer all wait, or keep being preempted, it may be for the room that the parked ones hold.
void BeamSequences::make_way() {
  bool goes_on = false;
  for (int beam = 0; beam < search_.beams(); ++beam)
    goes_on |=
        !search_.has_offer(beam) && sequences_[beam]->slot != Sequence::kNoSlot && sequences_[beam]->preemptions == 0;
  for (int beam = 0; beam < search_.beams(); ++beam) {
    Sequence*& sequence = sequences_[beam];
    if (search_.has_offer(beam) && sequence != nullptr && (!goes_on || !sequence->is_parked)) discard(sequence);
  }
}

std::unique_ptr<Sequence> BeamSequences::fork(int beam) {
  auto sequence = std::make_unique<Sequence>(request_.lock(), samples_.front()->tokens, ++forks_, 0);
  sequence->reply.start(0);
  for (const TokenId token : search_.tokens_of(beam)) append(*sequence, token);
  return sequence;
}

Sequences BeamSequences::advance() {
  // A sequence that has failed must be removed first, and so end the search.
  const auto has_failed = [](const Sequence* sequence) { return sequence != nullptr && sequence->reply.has_ended(); };
  if (is_over_ || std::ranges::any_of(sequences_, has_failed)) return {};
  for (int beam = 0; beam < search_.beams(); ++beam) {
    if (search_.has_offer(beam)) continue;
    make_way();
    return {};
  }
  Sequences forks;
  std::vector<Sequence*> next;
  for (const int parent : search_.advance()) {
    const auto beam = static_cast<int>(next.size());
    if (Sequence*& own = sequences_[parent]; own != nullptr && std::exchange(own->is_parked, false)) {
      append(*own, search_.last_token(beam));
      next.push_back(std::exchange(own, nullptr));
    } else {
      next.push_back(forks.emplace_back(fork(beam)).get());
    }
  }
  discard_all();
  sequences_ = std::move(next);
  if (sequences_.empty()) fill_samples();
  return forks;
}

void BeamSequences::discard_all() { std::ranges::for_each(sequences_, discard); }

// A stop string only cuts a result. If there are too few results, the last is repeated.
void BeamSequences::fill_samples() {
  const std::vector<BeamSearch::Path> paths = search_.results();
  if (paths.empty()) return fail({.reason = FinishReason::kError, .error = "No beam has a token that may follow it."});
  is_over_ = true;
  for (const auto& sample : samples_) {
    for (const TokenLogprobs& scores : paths[std::min<std::size_t>(sample->index, paths.size() - 1)]) {
      if (sample->reply.has_ended()) break;
      sample->tokens.push_back(scores.chosen.token);
      sample->reply.add(scores.chosen.token, scores);
    }
  }
}

void BeamSequences::fail(const Finish& cause) {
  if (std::exchange(is_over_, true)) return;
  discard_all();
  for (const auto& sample : samples_) sample->reply.end(cause.reason, cause.error, cause.error_field);
}

}  // namespace outrider
