#include "parallel/sharded_device.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <numeric>
#include <utility>

#include "device/paneled_weight.h"
#include "device/recent_plans.h"
#include "parallel/command_queue.h"
#include "parallel/ranks.h"

namespace outrider::parallel {
namespace {

// In rows times bytes of weights. A decoding pass travels as one batch, but a long prompt's is sent a few layers at a
// time, so that the engine can still show progress and abandon it.
constexpr double kWorkPerBatch = 32e9;
constexpr double kWorkPerBatchOnGpus = 1000 * kWorkPerBatch;

// Owns every rank's shard of an object.
template <typename Interface>
class Sharded final : public Interface {
 public:
  Sharded(ObjectId id, std::weak_ptr<CommandQueue> queue) : id_(id), queue_(std::move(queue)) {}
  ~Sharded() override {
    if (const auto queue = queue_.lock()) queue->add(command::Release{id_});
  }

  static ObjectId id_of(const Interface* object) { return static_cast<const Sharded*>(object)->id_; }

 private:
  ObjectId id_;
  std::weak_ptr<CommandQueue> queue_;
};

template <typename Interface>
ObjectId id_of(const Interface* object) {
  return Sharded<Interface>::id_of(object);
}

std::int64_t loaded_bytes(const std::vector<Report>& reports) {
  return std::transform_reduce(reports.begin(), reports.end(), std::int64_t{0}, std::plus(),
                               [](const Report& report) { return report.loaded_bytes; });
}

// What a device has in common with its loaders.
struct RankGroup {
  std::shared_ptr<Rank> first;
  std::vector<std::string> hosts;
  bool shares_memory = false;
  double work_per_batch = 0;
  std::shared_ptr<CommandQueue> queue = std::make_shared<CommandQueue>();
  std::atomic<ObjectId> last_id = 0;
};

// Operations are queued until a result is needed. A loader's are run at once, on the other channel.
class ShardedDevice final : public Device {
 public:
  ShardedDevice(std::shared_ptr<RankGroup> group, bool is_loader)
      : group_(std::move(group)),
        is_loader_(is_loader),
        own_(is_loader ? *group_->first->loader : *group_->first->device),
        channel_(is_loader ? group_->first->loads : group_->first->steps),
        ranks_(static_cast<int>(group_->hosts.size())) {}

  Device& own() const { return own_; }

  std::string kernels() const override { return own_.kernels(); }
  std::unique_ptr<Device> make_loader() const override {
    group_->first->loads.run({command::BeginLoading{}});
    return std::make_unique<ShardedDevice>(group_, true);
  }
  DeviceUsage usage() const override { return own_.usage(); }
  double measure_arithmetic(DType dtype, const std::optional<BlockFormat>& blocks) override {
    return own_.measure_arithmetic(dtype, blocks);
  }

  // All read at once, as in a step, so that ranks which share a memory do not each count the whole of it.
  double measure_bandwidth() override {
    flush();
    double total = 0;
    for (const Report& report : channel_.run({command::MeasureBandwidth{}})) total += report.bandwidth;
    return total;
  }

  // As though every rank had as little as the poorest.
  DeviceMemory memory() const override {
    const std::vector<Report> reports = group_->first->loads.run({command::ReportMemory{}});
    DeviceMemory least{std::numeric_limits<std::int64_t>::max(), std::numeric_limits<std::int64_t>::max()};
    for (int rank = 0; rank < ranks_; ++rank) {
      const DeviceMemory& memory = reports[rank].memory;
      const std::int64_t sharers = memory.is_host ? std::ranges::count(group_->hosts, group_->hosts[rank]) : 1;
      least = {std::min(least.limit, memory.limit / sharers * ranks_),
               std::min(least.available, memory.available / sharers * ranks_), least.is_host && memory.is_host};
    }
    return least;
  }

  Buffer allocate(std::size_t floats) override {
    Buffer memory = own_.allocate(floats);
    float* address = memory.get();
    Buffer named(address, [memory = std::move(memory), weak = std::weak_ptr(group_->queue)](float*) mutable {
      if (const auto queue = weak.lock()) queue->free(std::move(memory));
    });
    give(command::Allocate{address, floats});
    return named;
  }

  void upload(std::span<const float> values, Rows target) override {
    const auto used = values.first(static_cast<std::size_t>(target.count) * target.width);
    give(command::Upload{{used.begin(), used.end()}, target});
  }

  std::vector<float> download(Rows source) override {
    flush();
    return own_.download(source);
  }

  void synchronize() override {
    flush();
    channel_.check();
  }

  std::int64_t weight_bytes(const WeightSpec& spec) const override {
    const std::vector<Shard> shards = plan_shards(spec, ranks_);
    return room_for(
        [&](int rank) { return shards[rank].is_empty() ? 0 : own_.weight_bytes(cut_weight(spec, shards[rank])); });
  }

  std::unique_ptr<Weight> load_weight(const WeightSpec& spec) override {
    flush();
    auto weight = make<Weight>();
    const std::vector<Shard> shards = plan_shards(spec, ranks_);
    std::vector<Channel::SharedBatch> batches;
    for (const Shard& shard : shards) {
      batches.push_back(std::make_shared<const Batch>(
          Batch{command::LoadWeight{id_of(weight.get()), spec.split.kind, shards, cut_weight(spec, shard)}}));
    }
    weight->bytes = loaded_bytes(channel_.run_each(batches));
    weight->inputs = inputs_of(spec);
    weight->outputs = outputs_of(spec);
    return weight;
  }

  std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) override {
    flush();
    auto update = make<WeightUpdate>();
    update->bytes = loaded_bytes(channel_.run({command::LoadUpdate{id_of(update.get()), id_of(&weight), spec}}));
    return update;
  }

  std::int64_t bytes_per_slot(const CacheShape& shape) const override {
    return room_for([&](int rank) {
      const HeadShard heads = shard_heads(shape, rank, ranks_);
      return heads.keys.count == 0 ? 0 : own_.bytes_per_slot(cut_cache(shape, heads));
    });
  }

  std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) override {
    auto cache = make<KvCache>();
    group_->first->loads.run({command::MakeCache{id_of(cache.get()), shape, slots}});
    return cache;
  }

  void embed(const EmbedOp& op) override {
    if (!op.tokens.empty()) give(command::Embed{op, id_of(op.table), {op.tokens.begin(), op.tokens.end()}});
  }

  void normalize(Rows input, const NormOp& norm, Activation activation, Rows output) override {
    give(command::Normalize{input, norm, activation, output});
  }

  void linear(const LinearOp& op) override {
    if (op.input.count == 0) return;
    command::Linear linear{op, id_of(op.weight)};
    for (const auto& [first, count, update] : op.updates) linear.updates.push_back({{first, count}, id_of(update)});
    give(std::move(linear));
    add_work(op.weight->bytes, op.input.count);
  }

  void mix_experts(const ExpertsOp& op) override {
    if (op.input.count == 0) return;
    command::MixExperts mix{op};
    for (const auto [up, down] : op.experts) mix.experts.push_back({id_of(up), id_of(down)});
    const auto id_or_zero = [](const WeightUpdate* update) { return update != nullptr ? id_of(update) : 0; };
    for (const auto& [first, count, updates] : op.updates) {
      mix.runs.push_back({{first, count}});
      for (const auto [up, down] : updates) mix.runs.back().updates.push_back({id_or_zero(up), id_or_zero(down)});
    }
    give(std::move(mix));
    add_work(op.experts.front().up->bytes + op.experts.front().down->bytes, op.input.count * op.chosen);
  }

  void write_cache(const StepPlan& plan, const CacheWriteOp& op) override {
    use(plan);
    give(command::WriteCache{op, id_of(op.cache)});
  }

  void attend(const StepPlan& plan, const AttentionOp& op) override {
    use(plan);
    give(command::Attend{op, id_of(op.cache)});
  }

  void gather_rows(Rows source, std::span<const int> rows, Rows target) override {
    give(command::GatherRows{source, {rows.begin(), rows.end()}, target});
  }

  void copy_rows(Rows source, Rows target) override { give(command::CopyRows{source, target, false}); }
  void add_rows(Rows source, Rows target) override { give(command::CopyRows{source, target, true}); }

  void copy_slots(KvCache& cache, std::span<const SlotCopy> copies) override {
    give(command::CopySlots{id_of(&cache), {copies.begin(), copies.end()}});
  }

  void select_tokens(Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) override {
    flush();
    own_.select_tokens(logits, rows, selections);
  }

 private:
  template <typename Interface>
  std::unique_ptr<Interface> make() const {
    return std::make_unique<Sharded<Interface>>(++group_->last_id, group_->queue);
  }

  // Where ranks have memories of their own, what one has left is of no use to another, so the largest share counts.
  template <typename BytesOf>
  std::int64_t room_for(const BytesOf& bytes_of) const {
    std::vector<std::int64_t> bytes(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) bytes[rank] = bytes_of(rank);
    return group_->shares_memory ? std::reduce(bytes.begin(), bytes.end()) : std::ranges::max(bytes) * ranks_;
  }

  void give(Command command) {
    if (is_loader_) {
      channel_.run({std::move(command)});
    } else {
      group_->queue->add(std::move(command));
    }
  }

  void add_work(std::int64_t weight_bytes, int rows) {
    queued_work_ += static_cast<double>(weight_bytes) * rows;
    if (queued_work_ > group_->work_per_batch) flush();
  }

  void use(const StepPlan& plan) {
    const auto [index, is_new] = plans_.use(plan);
    if (std::exchange(plan_index_, index) != index || is_new)
      give(command::UsePlan{index, is_new, is_new ? plan : StepPlan{}});
  }

  void flush() {
    queued_work_ = 0;
    if (is_loader_) return;
    CommandQueue::Taken taken = group_->queue->take();
    if (!taken.batch.empty()) channel_.run(std::move(taken.batch));
  }

  std::shared_ptr<RankGroup> group_;
  bool is_loader_;
  Device& own_;
  Channel& channel_;
  int ranks_;
  double queued_work_ = 0;
  RecentPlans plans_;  // Those that the ranks have.
  int plan_index_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_sharded_device(std::shared_ptr<Rank> first, std::vector<std::string> hosts) {
  auto group = std::make_shared<RankGroup>();
  const bool is_host = first->device->memory().is_host;
  group->shares_memory = is_host && std::ranges::count(hosts, hosts.front()) == std::ssize(hosts);
  group->work_per_batch = is_host ? kWorkPerBatch : kWorkPerBatchOnGpus;
  group->first = std::move(first);
  group->hosts = std::move(hosts);
  return std::make_unique<ShardedDevice>(std::move(group), false);
}

Device& first_rank_of(Device& device) {
  auto* sharded = dynamic_cast<ShardedDevice*>(&device);
  return sharded != nullptr ? sharded->own() : device;
}

}  // namespace outrider::parallel
