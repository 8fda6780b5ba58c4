#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "cache/block_pool.h"
#include "engine/scheduler_options.h"
#include "engine/scheduling/fair_share.h"
#include "engine/scheduling/request_groups.h"
#include "engine/scheduling/tower_scheduler.h"
#include "speculation/cost_model.h"

namespace outrider {

// A sequence's part in one step.
struct ScheduledSequence {
  Sequence* sequence;
  int rows;  // Of its own tokens, without drafts.
  bool may_draft = true;
};

struct Batch {
  std::vector<ScheduledSequence> scheduled;  // Those of one adapter lie together.
  Work work;
  int spare_rows = 0;  // What the budget leaves for drafts.
  TowerBatch tower;
};

// Lets others keep sequences from choosing a token in a step. This one keeps none.
class SamplingGate {
 public:
  virtual ~SamplingGate() = default;

  virtual void begin_step(const RequestGroups::List& /*active*/, double /*last_step_seconds*/) {}
  virtual bool admits(const RequestGroup& /*group*/, const Sequence& /*sequence*/) { return true; }
  // Whether the group may choose no further token, and so draft none.
  virtual bool is_spent(const RequestGroup& /*group*/) const { return false; }
};

class BatchBuilder;
class Offloader;

// Decides which sequences hold cache blocks, and has the rows of each step given out among them. The order of urgency
// is by priority, then by how much a sequence's group already holds, and then by arrival.
class Scheduler {
 public:
  struct Counters {
    std::int64_t preemptions = 0;
    std::int64_t prefix_queries = 0;
    std::int64_t prefix_hits = 0;
    std::int64_t offload_queries = 0;
    std::int64_t host_hits = 0;
    std::int64_t disk_hits = 0;
  };

  // `tower` is null for a model that reads no images, and `offloader` for a cache without a second tier.
  Scheduler(const SchedulerOptions& options, BlockPool& pool, const CostModel& cost, TowerScheduler* tower = nullptr,
            Offloader* offloader = nullptr);

  int running() const { return groups_.running(); }
  int waiting() const { return groups_.waiting(); }
  const Counters& counters() const { return counters_; }

  void add(std::unique_ptr<Sequence> sequence);
  // Asks for the adapters of the sequences that are to run next. Returns whether a load failed, which ends a reply.
  bool claim_adapters(Residency& adapters, int replica = 0);
  std::vector<std::string> adapter_names(bool of_running) const;
  // Empty only if every sequence is waiting for its adapter, for the tower or for the step in flight.
  Batch schedule(SamplingGate& gate);
  // For a model with recurrent layers, once the batch has its drafts.
  void reserve_snapshots(const Batch& batch);
  // After a step is launched or committed: offers what the sequence computed to the prefix cache, and frees the blocks
  // that drafts borrowed or a window has left behind.
  void settle(Sequence& sequence);
  // Frees the blocks of the matching sequences, and hands them over. The waiting ones can be skipped, as they are many.
  std::vector<std::unique_ptr<Sequence>> remove(const std::function<bool(const Sequence&)>& matches, bool waiting_too);

 private:
  using Urgency = std::tuple<std::int64_t, int, RequestId, RequestId>;  // The least is the most urgent.
  enum class Fit : std::uint8_t { kFits, kNoRoom, kPrefixIsComing };

  Urgency urgency(const RequestGroup& group, bool of_next) const;
  RequestGroup& least_urgent() const;
  bool may_admit(const RequestGroup& group, const Heaviness& heaviness) const;
  RequestGroup* next_to_admit(const Heaviness& heaviness, const std::vector<const RequestGroup*>& passed,
                              bool only_light) const;
  bool waits_for_earlier(const RequestGroup& group) const;
  void make_room_for_running();
  void make_room_for_waiting();
  void make_room_for_drafts_in_flight();
  void add_brief_prompts(BatchBuilder& batch, const Heaviness& heaviness);
  void add_prompts(BatchBuilder& batch, const Heaviness& heaviness);
  void preempt(RequestGroup& group);
  void add_decoding(BatchBuilder& batch, const Heaviness& heaviness);
  void count_admission(const Sequence& sequence);
  void take_cached_blocks(Sequence& sequence);
  Fit take_blocks(const RequestGroup& group, int promised);
  void give_back_blocks(Sequence& sequence);
  bool prefix_is_coming(const RequestGroup& group) const;
  Fit admit(RequestGroup& group);
  void stop_running(Sequence& sequence);

  SchedulerOptions options_;
  BlockPool& pool_;
  const CostModel& cost_;
  TowerScheduler* tower_;
  Offloader* offloader_;
  RequestGroups groups_;
  std::set<int> free_slots_;  // Below `used_slots_`. Taking the lowest keeps the device's memory for them small.
  int used_slots_ = 0;
  Work last_step_;
  int steps_without_heavy_ = 0;  // In which light prompts have left no room for a heavy one that cannot be split.
  Counters counters_;
};

}  // namespace outrider
