#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "parallel/executor.h"

namespace outrider::parallel {

// One rank's end of a stream of batches, which the first rank gives and all run.
class Channel {
 public:
  using SharedBatch = std::shared_ptr<const Batch>;

  // Ranks `in_process` share the batches themselves, and others get copies. `direct` is as for Collectives.
  Channel(Device& device, LocalShards& locals, Link& link, std::unique_ptr<Link> direct, bool in_process);
  ~Channel();

  // On the first rank, from any thread. They return when all ranks are done, and throw Error if any failed.
  std::vector<Report> run(Batch batch);
  std::vector<Report> run_each(std::span<const SharedBatch> batches);

  // Throws DeviceLost if the link knows of a rank that has gone. It disturbs none.
  void check();

  // On the others: runs batches until the first rank's end is destroyed.
  void serve();

 private:
  std::vector<Report> exchange(std::span<const SharedBatch> batches);
  void hand_over(const SharedBatch& batch, int rank, std::string& error);
  SharedBatch take_over();

  Link& link_;
  bool is_first_;
  bool in_process_;
  Executor executor_;
  std::mutex mutex_;
  std::string loss_;  // Why it can never run again.
};

}  // namespace outrider::parallel
