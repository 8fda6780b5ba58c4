#include "engine/step.h"

#include "base/stopwatch.h"
#include "engine/commit.h"
#include "engine/pass.h"

namespace outrider {
namespace {

void propose_drafts(StepContext& context, const Batch& batch) {
  Speculator& speculator = *context.speculator;
  StepOutlook outlook{.cost = context.cost, .work = batch.work, .spare_rows = batch.spare_rows};
  std::vector<Drafting*> drafting;
  for (const ScheduledSequence& entry : batch.scheduled) {
    Sequence& sequence = *entry.sequence;
    outlook.decoding.add_sequence(1, sequence.size(), 1);
    const Submission& request = *sequence.request;
    if (!request.rules.params.speculation) continue;
    if (!sequence.drafting) {
      sequence.drafting = speculator.follow({sequence.tokens, request.prompt_size, request.scope, sequence.sampler,
                                             sequence.table, &context.between_layers},
                                            sequence.computed,
                                            sequence.weights ? sequence.weights->draft : DraftChoice{}, request.tenant);
      // Drafts make do with free blocks: they are never worth a preemption.
      sequence.drafting->borrow_slots = [&pool = context.pool, &sequence](int slots) {
        return pool.grow_fully(sequence.table, sequence.size() + slots);
      };
    }
    sequence.drafting->tokens_left = sequence.reply.tokens_left();
    sequence.drafting->most_rows = sequence.is_decoding() && entry.may_draft ? speculator.largest_draft() : 0;
    drafting.push_back(sequence.drafting.get());
  }
  speculator.propose(drafting, outlook);
}

int run_and_commit(StepContext& context, const Batch& batch) {
  const Stopwatch stopwatch;
  Pass pass(context, batch);
  pass.run();
  context.cost.observe(pass.work(), stopwatch.seconds());
  for (std::size_t index = 0; index < batch.scheduled.size(); ++index)
    commit(context, pass, batch.scheduled[index], index);
  return static_cast<int>(pass.plan().rows.size());
}

}  // namespace

StepContext::StepContext(Model& target, Speculator* drafts, BlockPool& blocks)
    : model(target),
      speculator(drafts),
      pool(blocks),
      cost(target.pass_size()),
      tapped(target.device()),
      chosen_states(target.device()),
      logits(target.device()) {
  if (speculator != nullptr) totals.accepted_tokens_by_position.resize(speculator->longest_chain());
}

int run_step(StepContext& context, const Batch& batch) {
  const DeviceUsage before = context.model.device().usage();
  const Stopwatch stopwatch;
  if (context.speculator != nullptr) propose_drafts(context, batch);
  const int rows = run_and_commit(context, batch);
  const DeviceUsage after = context.model.device().usage();
  EngineStats& totals = context.totals;
  ++totals.steps;
  totals.step_seconds += stopwatch.seconds();
  totals.barriers += after.barriers - before.barriers;
  totals.parallel_seconds += after.parallel_seconds - before.parallel_seconds;
  return rows;
}

}  // namespace outrider
