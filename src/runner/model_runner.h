#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "models/layers/adaptation.h"
#include "models/placement.h"
#include "runner/pipeline.h"
#include "runner/selector.h"
#include "runner/slot_arrays.h"
#include "runner/state_averager.h"
#include "runner/step_plan.h"

namespace outrider {

// The largest steps, from which a runner's buffers are sized.
struct RunnerLimits {
  int sequences = 0;
  int rows = 0;
  int prompt_rows = 0;
  int most_drafts = 0;   // Of one sequence.
  int most_guesses = 0;  // Of those, by a draft model.
  int block_size = 0;
  int draft_blocks = 0;
  int states = 0;  // Of the recurrent layers.
  DType dtype = DType::kFloat32;
  bool has_adapters = false;
  bool pads = false;  // Whether decoding passes are padded to their buckets, and so recur.
  Placement placement;

  // Of a step. Few sequences can have the longest drafts at once.
  int most_step_drafts() const {
    return std::max(most_drafts, sequences * std::min(most_drafts, 2 * most_guesses + 8));
  }
  // Of a step, in a model with recurrent layers, which records each of them.
  int most_recorded_drafts() const { return std::min(most_step_drafts(), std::max(most_drafts, 128)); }
};

// One rank's part of an adapter.
struct RankAdapter {
  std::unique_ptr<Adaptation> model;
  std::unique_ptr<Adaptation> draft;         // Either of these may be null.
  std::shared_ptr<NeuralProposer> proposer;  // Its own.
};

// Thrown on all ranks at once, out of a launch whose requests nobody waits for.
class StepAbandoned : public Error {
 public:
  StepAbandoned() : Error("the step was abandoned") {}
};

// Runs steps on one rank. Tokens, drafts, block tables and the history for penalties stay on the device, so `launch`
// and `sample` only queue work, and `collect` alone waits. Every rank is given the same plans in the same order, and
// only the first is given samplings. If a call throws Error, the sequences of its plan are lost and no others.
class ModelRunner {
 public:
  // Either pointer may be null.
  ModelRunner(Model& model, std::shared_ptr<NeuralProposer> proposer, const RunnerLimits& limits,
              Pipeline* pipeline = nullptr);

  BufferPlan plan_buffers();
  NeuralProposer::Limits draft_limits() const;
  // What an adapter's own proposer would add to them.
  std::int64_t draft_buffer_bytes(NeuralProposer& proposer);
  void allocate(int blocks);

  // From any thread.
  void add_adapter(AdapterId id, RankAdapter adapter);
  void remove_adapter(AdapterId id);

  // `guesses` has one for each guess of the draft passes. `goes_on` is asked between layers.
  void launch(StepPlan plan, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on);
  void sample(SamplingPlan plan, std::span<SlotSampling> samplings);
  // The results of the last `sample`, and of all draft passes, since the last call. It does not wait for a forward pass
  // that has yet to be sampled.
  StepOutput collect();

  // All that a later stage of a pipeline does. A pass that fails says so in the handover.
  void relay(Handover& handover);

  // The first rank gets a row for each of `tokens`.
  std::vector<float> read_matrix(bool is_head, int tokens, AdapterId adapter);

 private:
  struct PendingDraft {
    std::uint64_t id;
    std::future<PassResult> result;
    std::vector<Selector::Purpose> purposes;
  };

  bool is_first_stage() const { return pipeline_ == nullptr || pipeline_->stage() == 0; }
  void in_step(const std::function<void()>& work);
  void plan_draft_buffers(BufferPlan& plan, NeuralProposer& proposer);
  const RankAdapter& adapter(AdapterId id);
  NeuralProposer* proposer_of(AdapterId owner);
  std::vector<AdaptedRows> adapted_rows(const ForwardBatch& batch, std::span<const AdapterId> adapters,
                                        std::unique_ptr<Adaptation> RankAdapter::* part);
  bool can_recur(int rows, std::span<const AdaptedRows> adapted) const;
  PagedBatch page(ForwardBatch batch, bool recurs, bool in_draft_cache);
  int* futures() { return futures_.rows(1, future_count_, DType::kInt32).row<int>(0); }
  Rows states_in(StateColumns columns) const;

  void update_slots(const SlotUpdates& updates);
  void begin_pass(bool recurs);
  void check_in(int rows, const std::function<bool()>& goes_on);
  void run_tower(std::span<const TowerWork> work);
  void run_draft(DraftPass pass, std::span<SlotSampling> guesses, const std::function<bool()>& goes_on);
  void make_room_for_taps(const ForwardPass& pass, int rows);
  // Of this stage's layers. `earlier` has the activations of the stage before, if there is one.
  StageRows run_forward(ForwardPass pass, const std::function<bool()>& goes_on, const Handover* earlier = nullptr);
  void keep_accepted(std::span<const SamplingPlan::Path> kept, std::size_t padded,
                     std::span<const RecurrentCache::Verified> drafted);
  void run_sampling(SamplingPlan& plan, std::span<SlotSampling> samplings);
  void run_pooling(std::span<const SamplingPlan::Pool> pools);
  void share_futures(int first, int count, bool recurs);

  // In stages.cpp.
  std::array<Rows, 4> activations(StageRows rows, int count) const;
  void take_over(const Handover& handover, StageRows rows);
  void run_stage(Handover& handover, const std::function<bool()>& goes_on);
  void end_round(std::uint64_t serial);
  void defer_accepted(const SamplingPlan& plan);
  void apply(const Handover::SlotChanges& changes);
  void apply(const Handover::Accepted& accepted);
  void apply(Handover::RemovedAdapter removed) { remove_adapter(removed.id); }

  Model& model_;
  Pipeline* pipeline_;
  Rank& rank_;
  std::shared_ptr<NeuralProposer> proposer_;
  RunnerLimits limits_;
  int future_count_;
  Scratch futures_;
  Scratch tapped_memory_;
  Scratch routed_memory_;
  Scratch chosen_states_;
  SlotArrays tables_;
  SlotArrays draft_tables_;
  SlotArrays histories_;
  Selector selector_;
  StateAverager averager_;
  std::vector<WriteIntsOp::Write> writes_;  // For the next pass.

  // Of the last forward pass.
  Rows tapped_;
  Rows routed_;
  Rows states_;
  Rows pooled_;
  std::future<PassResult> forward_;

  // Yet to be collected.
  std::future<PassResult> sampled_forward_;
  std::future<PassResult> sampled_;
  std::vector<std::vector<float>> read_states_;
  std::vector<float> read_pooled_;
  std::vector<PendingDraft> drafts_;
  std::vector<std::future<PassResult>> tower_passes_;

  std::mutex mutex_;
  std::map<AdapterId, RankAdapter> adapters_;
};

}  // namespace outrider
