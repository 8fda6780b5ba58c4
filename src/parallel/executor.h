#pragma once

#include <array>
#include <memory>

#include "device/recent_plans.h"
#include "parallel/collectives.h"
#include "parallel/commands.h"
#include "parallel/local_shards.h"

namespace outrider::parallel {

// Does one rank's shard of each command. Activations are whole on every rank, except between a matrix that is split by
// outputs and the next, which is split by inputs: there a rank has only its own columns.
class Executor {
 public:
  Executor(Device& device, LocalShards& locals, Link& host, std::unique_ptr<Link> direct);

  // A rank on which a command fails goes on, because the others wait for it. If it cannot, this throws.
  Report run(const Batch& batch);

 private:
  template <typename Work>
  void attempt(const Work& work);

  void execute(const command::Allocate& command);
  void execute(const command::Free& command);
  void execute(const command::BeginLoading& command);
  void execute(const command::LoadWeight& command);
  void execute(const command::LoadUpdate& command);
  void execute(const command::MakeCache& command);
  void execute(const command::Release& command);
  void execute(const command::Upload& command);
  void execute(const command::UsePlan& command);
  void execute(const command::Embed& command);
  void execute(const command::Normalize& command);
  void execute(const command::Linear& command);
  void execute(const command::MixExperts& command);
  void execute(const command::WriteCache& command);
  void execute(const command::Attend& command);
  void execute(const command::GatherRows& command);
  void execute(const command::CopyRows& command);
  void execute(const command::CopySlots& command);
  void execute(const command::ReportMemory& command);
  void execute(const command::MeasureBandwidth& command);
  void execute(const command::Stop& command);

  Device& loader() { return loader_ ? *loader_ : device_; }
  void multiply(const command::Linear& command, const LocalShards::LocalWeight& weight, Rows output, bool accumulate);
  void mix(const command::MixExperts& command, Rows output);
  // write(term) gives this rank's term, if it has one.
  template <typename Write>
  void sum_terms(Rows output, bool accumulate, bool has_term, const Write& write);
  void assemble_products(const command::Linear& command, const LocalShards::LocalWeight& weight);
  void place(Rows values, Rows target, bool accumulate);

  Device& device_;
  std::unique_ptr<Device> loader_;  // Without one, the device itself loads.
  LocalShards& locals_;
  int rank_;
  int ranks_;
  Collectives collectives_;
  std::array<StepPlan, RecentPlans::kKept> plans_;
  int plan_index_ = 0;
  Report report_;
};

}  // namespace outrider::parallel
