#include "runner/model_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "cache/encoder_cache.h"
#include "models/token_matrices.h"
#include "runner/buckets.h"
#include "speculation/drafting.h"

namespace outrider {
namespace {

// Ranks agree between the layers of such a pass whether to go on. A smaller one is soon over anyway, and in one that
// recurs they must not meet, as their devices may be holding exchanges back.
constexpr int kFewestRowsToAbandon = 64;
// A draft pass that makes no guess is part of decoding up to this size, and beyond it of a prompt.
constexpr int kMostBacklogRows = 64;

// The nodes' picks, what became of them, and two for each guess of the next step.
int futures_for(const RunnerLimits& limits) {
  return limits.sequences * (1 + DraftTree::futures_for(0) + 2 * limits.most_guesses) + 3 * limits.most_step_drafts();
}

}  // namespace

ModelRunner::ModelRunner(Model& model, std::shared_ptr<NeuralProposer> proposer, const RunnerLimits& limits,
                         Pipeline* pipeline)
    : model_(model),
      pipeline_(pipeline),
      rank_(model.rank()),
      proposer_(std::move(proposer)),
      limits_(limits),
      future_count_(futures_for(limits)),
      futures_(rank_.device()),
      tapped_memory_(rank_.device()),
      routed_memory_(rank_.device()),
      chosen_states_(rank_.device()),
      tables_(rank_),
      draft_tables_(rank_),
      histories_(rank_),
      selector_(rank_, histories_),
      averager_(rank_, limits.sequences, model.hidden_size()) {
  adapters_.emplace(0, RankAdapter{});
}

NeuralProposer::Limits ModelRunner::draft_limits() const {
  return {limits_.sequences, bucket_for(limits_.rows + kMostDraftRows), limits_.prompt_rows};
}

BufferPlan ModelRunner::plan_buffers() {
  const int rows = bucket_for(limits_.rows);
  BufferPlan plan(rank_.device(), limits_.dtype, limits_.has_adapters);
  model_.plan_buffers(plan, rows);
  model_.recurrent_cache().plan_records(plan, limits_.most_recorded_drafts(), limits_.placement.stages());
  plan.add_storage(futures_, 1, future_count_, DType::kInt32);
  if (rank_.count() > 1)
    rank_.collectives().plan_buffers(plan, std::int64_t{rows} * model_.hidden_size() * rank_.count());
  if (!is_first_stage()) return plan;
  if (Tower* tower = model_.tower()) tower->plan_buffers(plan);
  plan.add_activations(chosen_states_, rows, model_.hidden_size());
  if (Pooler* pooler = model_.pooler()) {
    averager_.plan_buffers(plan);
    pooler->plan_buffers(plan, limits_.sequences);
  } else {
    selector_.plan_buffers(plan, model_.vocab_size());
  }
  if (rank_.count() > 1) rank_.collectives().plan_buffers(plan, std::int64_t{kMostLogitRows} * model_.vocab_size());
  if (proposer_) plan_draft_buffers(plan, *proposer_);
  return plan;
}

void ModelRunner::plan_draft_buffers(BufferPlan& plan, NeuralProposer& proposer) {
  const auto width = static_cast<int>(proposer.needs().taps.size()) * model_.hidden_size();
  plan.add_storage(tapped_memory_, bucket_for(limits_.rows), width);
  proposer.plan_buffers(plan, draft_limits());
}

std::int64_t ModelRunner::draft_buffer_bytes(NeuralProposer& proposer) {
  BufferPlan plan(rank_.device(), limits_.dtype, true);
  plan_draft_buffers(plan, proposer);
  return plan.buffer_bytes();
}

void ModelRunner::allocate(int blocks) {
  plan_buffers().allocate();
  model_.cache().allocate(blocks * limits_.block_size);
  model_.recurrent_cache().allocate(limits_.states, limits_.most_drafts > 0);
  if (Tower* tower = model_.tower(); tower != nullptr && is_first_stage()) tower->allocate(EncoderCache::kBlockRows);
  if (proposer_) proposer_->allocate_cache(limits_.draft_blocks, limits_.block_size);
}

void ModelRunner::add_adapter(AdapterId id, RankAdapter adapter) {
  const std::scoped_lock lock(mutex_);
  adapters_.emplace(id, std::move(adapter));
}

void ModelRunner::remove_adapter(AdapterId id) {
  std::unique_lock lock(mutex_);
  const auto removed = adapters_.extract(id);
  lock.unlock();
}

const RankAdapter& ModelRunner::adapter(AdapterId id) {
  const std::scoped_lock lock(mutex_);
  return adapters_.at(id);
}

// Null on a rank that takes no part in drafting.
NeuralProposer* ModelRunner::proposer_of(AdapterId owner) {
  return (owner == 0 ? proposer_ : adapter(owner).proposer).get();
}

std::vector<AdaptedRows> ModelRunner::adapted_rows(const ForwardBatch& batch, std::span<const AdapterId> adapters,
                                                   std::unique_ptr<Adaptation> RankAdapter::* part) {
  std::vector<AdaptedRows> runs;
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    if (adapters[i] == 0) continue;
    add_adapted_rows(runs, batch.sequences[i].first_row, batch.sequences[i].rows, (adapter(adapters[i]).*part).get());
  }
  return runs;
}

bool ModelRunner::can_recur(int rows, std::span<const AdaptedRows> adapted) const {
  return limits_.pads && rows > 0 && rows <= kLargestBucket &&
         std::ranges::all_of(adapted, [](const AdaptedRows& run) { return run.adaptation->has_only_updates; });
}

PagedBatch ModelRunner::page(ForwardBatch batch, bool recurs, bool in_draft_cache) {
  if (recurs) batch.pad(bucket_for(batch.size()), bucket_for(static_cast<int>(batch.output_rows.size())));
  std::vector<BlockTableView> tables;
  tables.reserve(batch.sequences.size());
  for (const ForwardBatch::Sequence& sequence : batch.sequences) {
    tables.push_back({(in_draft_cache ? draft_tables_ : tables_)[sequence.slot], limits_.block_size,
                      in_draft_cache ? 1 : model_.cache().groups()});
  }
  return {std::move(batch), std::move(tables), futures()};
}

Rows ModelRunner::states_in(StateColumns columns) const {
  if (columns.is_routing) return routed_;
  const int width = model_.hidden_size();
  return columns.taps == 0 ? states_ : tapped_.columns(columns.first_tap * width, columns.taps * width);
}

// A rank that leaves a step at a point where the others go on can never be in step with them again.
void ModelRunner::in_step(const std::function<void()>& work) {
  try {
    work();
  } catch (const StepAbandoned&) {
    rank_.raise_failure();
    throw;
  } catch (const std::exception& error) {
    if (rank_.count() == 1) throw;
    throw DeviceLost(error.what());
  }
  rank_.raise_failure();
}

void ModelRunner::update_slots(const SlotUpdates& updates) {
  writes_.clear();
  tables_.update(updates.blocks, writes_);
  draft_tables_.update(updates.draft_blocks, writes_);
  if (rank_.index() == 0) histories_.update(updates.history, writes_);
}

void ModelRunner::begin_pass(bool recurs) {
  rank_.device().begin_pass(recurs);
  rank_.run(WriteIntsOp{writes_});
  writes_.clear();
}

void ModelRunner::check_in(int rows, const std::function<bool()>& goes_on) {
  bool agreed = !goes_on || goes_on();
  if (rank_.count() > 1) agreed = rows < kFewestRowsToAbandon || rank_.collectives().broadcast(agreed);
  if (!agreed) throw StepAbandoned();
}

void ModelRunner::launch(StepPlan plan, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on) {
  if (pipeline_ != nullptr) pipeline_->defer(Handover::SlotChanges{plan.copies, {.blocks = plan.updates.blocks}});
  in_step([&] {
    for (const auto [from, to] : plan.copies) model_.recurrent_cache().copy(from, to);
    update_slots(plan.updates);
    if (!plan.tower.empty()) run_tower(plan.tower);
    for (DraftPass& pass : plan.drafts) {
      const std::size_t count = std::min<std::size_t>(pass.guesses, guesses.size());
      run_draft(std::move(pass), guesses.first(count), goes_on);
      guesses = guesses.subspan(count);
    }
    if (plan.forward && pipeline_ != nullptr) {
      Handover handover{.forward = std::move(plan.forward)};
      run_stage(handover, goes_on);
      pipeline_->send(std::move(handover));
    } else if (plan.forward) {
      run_forward(std::move(*plan.forward), goes_on);
    }
  });
}

void ModelRunner::run_tower(std::span<const TowerWork> work) {
  begin_pass(false);
  for (const auto& [slice, id] : work) model_.tower()->run(slice, adapter(id).model.get());
  tower_passes_.push_back(rank_.device().end_pass());
}

void ModelRunner::run_draft(DraftPass pass, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on) {
  const std::vector<AdaptedRows> adapted = adapted_rows(pass.batch, pass.adapters, &RankAdapter::draft);
  bool recurs = (pass.guesses > 0 || pass.batch.size() <= kMostBacklogRows) && can_recur(pass.batch.size(), adapted);
  // The first rank may be the only one that has the draft's adapters.
  if (rank_.count() > 1) recurs = rank_.collectives().broadcast(recurs);
  NeuralProposer* proposer = proposer_of(pass.owner);
  const PagedBatch batch = page(std::move(pass.batch), recurs, !pass.reads_target_cache);
  pass.state_rows.resize(batch.size(), {-1});
  std::vector<Selector::Purpose> purposes;
  const auto guess = [&](const std::function<void()>& between_layers) {
    NeuralProposer::Output output = proposer->forward({batch, pass.depth, {pass.state_rows}, adapted, between_layers});
    if (pass.is_pruned) output.head = proposer->pruned_head();
    purposes =
        selector_.select({output, output.head->outputs(), select_adapted_rows(adapted, batch.output_rows().values),
                          guesses, proposer->vocabulary(), batch.tokens()},
                         futures());
  };
  begin_pass(recurs);
  if (proposer != nullptr && &proposer->rank() == &rank_) {
    guess([&] { check_in(recurs ? 0 : batch.size(), goes_on); });
  } else if (proposer != nullptr) {
    rank_.attempt([&] { guess({}); });
  }
  share_futures(pass.first_future, 2 * pass.guesses, recurs);
  drafts_.push_back({pass.id, rank_.device().end_pass(), std::move(purposes)});
}

void ModelRunner::make_room_for_taps(const ForwardPass& pass, int rows) {
  const Backbone& backbone = model_.backbone();
  rank_.attempt([&] {
    tapped_ = tapped_memory_.rows(rows, static_cast<int>(pass.taps.size()) * model_.hidden_size());
    routed_ = pass.keeps_routing ? routed_memory_.rows(rows, backbone.layers() * backbone.chosen_experts()) : Rows{};
  });
}

StageRows ModelRunner::run_forward(ForwardPass pass, const std::function<bool()>& goes_on, const Handover* earlier) {
  const std::vector<AdaptedRows> adapted = adapted_rows(pass.batch, pass.adapters, &RankAdapter::model);
  const bool recurs = pass.is_decoding && can_recur(pass.batch.size(), adapted);
  const PagedBatch batch = page(std::move(pass.batch), recurs, false);
  make_room_for_taps(pass, batch.size());
  StageRows rows = model_.stage_rows(batch.size());
  if (earlier != nullptr) {
    take_over(*earlier, rows);
  } else if (!routed_.is_empty()) {
    // Layers without experts write nothing.
    rank_.attempt(
        [&] { rank_.device().upload(std::vector<float>(std::size_t{1} * routed_.count * routed_.width), routed_); });
  }
  const bool has_images = is_first_stage() && !pass.images.empty();
  const ForwardOptions options{.adapted = adapted,
                               .taps = pass.taps,
                               .tapped = tapped_,
                               .between_layers = [&] { check_in(recurs ? 0 : batch.size(), goes_on); },
                               .images = {has_images ? model_.tower()->features() : Rows{}, pass.images},
                               .routed = routed_};
  model_.recurrent_cache().select_pass(pass.serial);
  begin_pass(recurs);
  if (pipeline_ == nullptr) {
    states_ = model_.forward(batch, options);
  } else {
    if (is_first_stage()) model_.embed(batch, options);
    rows.residual = model_.backbone().forward(batch, rows.residual, options, rows.layer_inputs);
  }
  forward_ = rank_.device().end_pass();
  return rows;
}

// A pass that recurs shares them all, since its exchanges must recur too.
void ModelRunner::share_futures(int first, int count, bool recurs) {
  if (rank_.count() == 1 || count == 0) return;
  const Rows all{futures(), 1, future_count_, future_count_, DType::kInt32};
  const Rows some{futures() + first, 1, count, count, DType::kInt32};
  rank_.collectives().broadcast(recurs ? all : some);
}

void ModelRunner::sample(SamplingPlan plan, std::span<SlotSampling> samplings) {
  if (pipeline_ != nullptr) pipeline_->defer(Handover::SlotChanges{.updates = {.blocks = plan.updates.blocks}});
  in_step([&] {
    if (pipeline_ != nullptr) end_round(plan.serial);
    update_slots(plan.updates);
    model_.recurrent_cache().select_pass(plan.serial);
    run_sampling(plan, samplings);
    if (pipeline_ != nullptr) defer_accepted(plan);
    read_pooled_.clear();
    if (rank_.index() == 0 && !pooled_.is_empty())
      rank_.attempt([&] { read_pooled_ = rank_.device().download(pooled_); });
    read_states_.clear();
    for (const auto& [columns, first, rows] : plan.reads) {
      if (rank_.index() > 0) break;
      rank_.attempt([&] { read_states_.push_back(rank_.device().download(states_in(columns).slice(first, rows))); });
    }
  });
}

void ModelRunner::run_sampling(SamplingPlan& plan, std::span<SlotSampling> samplings) {
  std::vector<FutureInt> outputs;
  std::vector<AdaptedRows> adapted;
  for (const auto [output, id] : plan.rows) {
    if (id != 0) add_adapted_rows(adapted, static_cast<int>(outputs.size()), 1, adapter(id).model.get());
    outputs.push_back({output});
  }
  // No list of a pass that recurs is longer than its rows, so one number gives its shape.
  const auto rows = static_cast<int>(outputs.size());
  const bool recurs = can_recur(rows, adapted) && std::ranges::all_of(plan.kept, [&](const auto& kept) {
                        return std::ssize(kept.from) <= bucket_for(rows);
                      });
  if (recurs) {
    outputs.resize(bucket_for(rows), {-1});
    plan.trees.resize(outputs.size());
    for (SamplingPlan::KeptStates& kept : plan.kept) {
      kept.from.resize(outputs.size(), {-1});
      kept.to.resize(outputs.size());
    }
  }

  const Rows chosen = chosen_states_.rows(static_cast<int>(outputs.size()), model_.hidden_size());
  begin_pass(recurs);
  rank_.run(GatherOp{states_, {outputs}, chosen});
  selector_.select({{chosen, &model_.head()}, std::max(plan.columns, model_.vocab_size()), adapted, samplings},
                   futures());
  share_futures(0, plan.picks, recurs);
  rank_.run(AcceptOp{plan.trees, plan.nodes, futures()});
  keep_accepted(plan.paths, recurs ? outputs.size() : 0, plan.drafted);
  for (const SamplingPlan::KeptStates& kept : plan.kept) {
    if (NeuralProposer* proposer = proposer_of(kept.owner))
      rank_.attempt([&] { proposer->store().write(states_in(kept.columns), {kept.from, futures()}, kept.to); });
  }
  if (model_.pooler() != nullptr) run_pooling(plan.pools);
  sampled_forward_ = std::move(forward_);
  sampled_ = rank_.device().end_pass();
}

void ModelRunner::keep_accepted(std::span<const SamplingPlan::Path> kept, std::size_t padded,
                                std::span<const RecurrentCache::Verified> drafted) {
  const ModelCache& cache = model_.cache();
  std::vector<KeepPathsOp::Path> paths;
  for (const auto& [tree, slot, position] : kept)
    paths.push_back({tree, {tables_[slot], limits_.block_size, cache.groups()}, position});
  paths.resize(std::max(paths.size(), padded));
  if (limits_.most_drafts > 0)
    rank_.run(KeepPathsOp{cache.memory(), paths, futures(), cache.groups(), cache.tensors()});
  model_.recurrent_cache().keep_drafts(drafted, futures());
}

void ModelRunner::run_pooling(std::span<const SamplingPlan::Pool> pools) {
  std::vector<AdaptedRows> adapted;
  for (int row = 0; const SamplingPlan::Pool& pool : pools) {
    if (pool.total > 0) add_adapted_rows(adapted, row++, 1, adapter(pool.adapter).model.get());
  }
  pooled_ = averager_.add(states_, pools);
  if (!pooled_.is_empty()) pooled_ = model_.pooler()->forward(pooled_, adapted);
}

// The latest first, so that there is one wait.
StepOutput ModelRunner::collect() {
  StepOutput output{.states = std::exchange(read_states_, {}), .pooled = std::exchange(read_pooled_, {})};
  std::vector<PendingDraft> drafts = std::exchange(drafts_, {});
  for (auto& [id, result, purposes] : drafts | std::views::reverse) {
    PassResult done = result.get();
    output.drafts.push_back({id, {Selector::in_order(std::move(done.selections), purposes), done.seconds}});
  }
  std::ranges::reverse(output.drafts);
  for (std::future<PassResult>& pass : std::exchange(tower_passes_, {})) output.tower_seconds += pass.get().seconds;
  if (sampled_.valid()) output.sampled = sampled_.get();
  if (sampled_forward_.valid()) output.sampled.seconds += sampled_forward_.get().seconds;
  return output;
}

std::vector<float> ModelRunner::read_matrix(bool is_head, int tokens, AdapterId id) {
  std::vector<float> values;
  in_step([&] { values = (is_head ? read_head : read_embedding)(model_, tokens, adapter(id).model.get()); });
  return values;
}

}  // namespace outrider
