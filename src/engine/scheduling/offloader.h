#pragma once

#include <condition_variable>
#include <deque>
#include <set>
#include <thread>

#include "cache/offload_store.h"
#include "engine/scheduling/sequence.h"
#include "runner/executor.h"

namespace outrider {

// Copies blocks and snapshots to the cache's second tier as they are published, and back when a prompt needs them. A
// thread for each direction does that beside the steps, while they are held in the pool. Only the engine's thread calls
// it.
class Offloader {
 public:
  // `identity` is of all that decides what blocks hold, other than the requests. `on_done` is called after each job.
  Offloader(OffloadStore& store, Executor& executor, BlockPool& pool, const CostModel& cost, std::string identity,
            std::function<void()> on_done);
  ~Offloader() { stop(); }
  // Jobs that have not begun are dropped, and what any job holds stays held.
  void stop();

  // After the sequence has published its blocks and these snapshots, and before its windows slide.
  void save(Sequence& sequence, std::span<const BlockTable::Snapshot> snapshots);
  // Gives up the saves that have not begun, for the sake of their blocks. Returns whether there were any.
  bool drop_saves();
  // These two are for a waiting sequence that has reused what it can of so many tokens, and return whether it should
  // wait, as more of them are on their way to the prefix cache. The second may take the sequence's blocks to begin
  // that.
  bool brings(Sequence& sequence, int reusable) const;
  bool restore(Sequence& sequence, int reusable);
  // When it stops running.
  void forget(Sequence& sequence);

  bool has_work() const { return !queued_.empty() || !started_.empty(); }
  bool has_queued() const { return !queued_.empty(); }
  // A device may yet write a job's blocks, for steps that were launched before the job was made. So the job is started
  // once a later step is done, or all are.
  void note_launch(std::uint64_t serial) { launched_ = serial; }
  void start_jobs(std::uint64_t done = std::numeric_limits<std::uint64_t>::max());
  // Publishes what has come, and lets go of what has been saved.
  void finish_jobs();

 private:
  struct Entry {
    CacheKey key;
    CacheItem item;
    int block = 0;  // Its place in the sequence.
  };

  // The prefix that a job brings back.
  struct Prefix {
    std::shared_ptr<const Submission> request;
    std::vector<TokenId> tokens;
    BlockTable table;
    int first_block = 0;
    CacheKey first_key;
    bool reads_disk = false;
  };

  struct Job {
    std::vector<Entry> entries;
    std::optional<Prefix> prefix;  // Without one, it saves.
    std::uint64_t launched = 0;    // When it was made.
    // The thread's, until it is done.
    std::size_t copied = 0;
    double seconds = 0;
    std::atomic<bool> is_done = false;
  };

  // `part` is a group of layers, or -1 for the recurrent ones.
  CacheKey key_of(Sequence& sequence, int block, int part) const;
  int longest_stored(Sequence& sequence, int reusable);
  std::vector<Entry> entries_to_restore(Sequence& sequence, int end) const;
  std::size_t bytes_of(std::span<const Entry> entries) const;
  bool pays(std::span<const Entry> entries, bool reads_disk, int first, int end);
  void add(std::unique_ptr<Job> job);
  void finish_saving(const Job& job);
  void finish_restoring(Job& job);

  // On the threads.
  void serve(std::deque<Job*>& to_do);
  bool copy(std::span<const Entry> entries, Job& job);

  OffloadStore& store_;
  Executor& executor_;
  BlockPool& pool_;
  const CostModel& cost_;
  const std::string identity_;
  const std::function<void()> on_done_;
  std::uint64_t launched_ = 0;
  std::deque<std::unique_ptr<Job>> queued_;
  std::deque<std::unique_ptr<Job>> started_;
  std::set<CacheKey> saving_;
  std::array<double, 2> seconds_per_byte_;  // Of restoring, from the host and from the disk.

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job*> to_save_;
  std::deque<Job*> to_restore_;
  bool is_stopping_ = false;
  std::mutex copying_;  // From or to the ranks.
  std::vector<std::thread> threads_;
};

}  // namespace outrider
