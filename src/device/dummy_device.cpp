#include "device/dummy_device.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/error.h"
#include "device/cpu/memory.h"
#include "device/paneled_weight.h"

namespace outrider {
namespace {

// An H100 reads an 8B model in about this time.
constexpr std::chrono::milliseconds kForwardTime{5};
constexpr std::int64_t kDummyMemory = std::int64_t{80} << 30;

class DummyDevice final : public Device {
 public:
  std::string kernels() const override { return "dummy"; }
  DeviceMemory memory() const override { return {kDummyMemory, kDummyMemory, false}; }
  bool is_asynchronous() const override { return true; }
  std::unique_ptr<Device> make_loader() const override { return make_dummy_device(); }

  DeviceUsage usage() const override { return {}; }
  double measure_bandwidth() override { fail("the dummy device has no bandwidth to measure"); }
  double measure_arithmetic(DType /*dtype*/, const std::optional<BlockFormat>& /*blocks*/) override {
    fail("the dummy device has no arithmetic to measure");
  }

  // Never touched, so never resident.
  Buffer allocate(std::size_t floats) override {
    return std::reinterpret_pointer_cast<float>(cpu::map_memory(floats * sizeof(float)));
  }
  void upload(std::span<const float> /*values*/, Rows /*target*/) override {}
  std::vector<float> download(Rows source) override {
    return std::vector<float>(static_cast<std::size_t>(source.count) * source.width);
  }
  void synchronize() override { std::this_thread::sleep_until(busy_until_); }

  std::int64_t weight_bytes(const WeightSpec& spec) const override {
    std::int64_t bytes = 0;
    for (const WeightSpec::Part& part : spec.parts) bytes += 2 * part.matrix.elements();
    return bytes;
  }
  std::unique_ptr<Weight> load_weight(const WeightSpec& spec) override {
    auto weight = std::make_unique<Weight>();
    weight->inputs = inputs_of(spec);
    weight->outputs = outputs_of(spec);
    return weight;
  }
  std::unique_ptr<WeightUpdate> load_update(const Weight& /*weight*/, const UpdateSpec& /*spec*/) override {
    return std::make_unique<WeightUpdate>();
  }
  std::int64_t bytes_per_slot(const CacheShape& shape) const override {
    return std::int64_t{4} * shape.layers * shape.kv_heads * shape.head_dim;
  }
  std::unique_ptr<KvCache> make_cache(const CacheShape& /*shape*/, int /*slots*/) override {
    return std::make_unique<KvCache>();
  }
  std::unique_ptr<KvCache> view_cache(const KvCache& /*whole*/, int /*first_head*/,
                                      const CacheShape& /*shape*/) const override {
    return std::make_unique<KvCache>();
  }
  void read_block(const KvCache& /*cache*/, int /*block_size*/, BlockBytes<std::byte> /*block*/) override {}
  void write_block(KvCache& /*cache*/, int /*block_size*/, BlockBytes<const std::byte> /*block*/) override {}

  std::int64_t workspace_bytes(const WorkspaceSize& /*size*/) const override { return 0; }
  void reserve_workspace(const WorkspaceSize& /*size*/) override {}

  void run(const Operation& operation) override {
    if (std::holds_alternative<CacheWriteOp>(operation)) is_forward_ = true;
    const auto* select = std::get_if<SelectOp>(&operation);
    if (select == nullptr) return;
    for (const RowSampling& row : select->rows) {
      const auto drawn = static_cast<TokenId>(noise::advance(0, ++draws_) % std::max(row.vocab_size, 1));
      const TokenId token = row.given != kNoToken ? row.given : drawn;
      selections_.push_back({.token = token, .scores = {{token, 0, 1}}});
    }
  }

  void begin_pass(bool /*recurs*/) override {
    is_forward_ = false;
    selections_.clear();
  }

  // A pass starts once it is whole, as a graph does.
  std::future<PassResult> end_pass() override {
    const Time::duration time = is_forward_ ? kForwardTime : Time::duration();
    busy_until_ = std::max(busy_until_, std::chrono::steady_clock::now()) + time;
    PassResult result{std::exchange(selections_, {}), std::chrono::duration<double>(time).count()};
    return std::async(std::launch::deferred, [end = busy_until_, result = std::move(result)]() mutable {
      std::this_thread::sleep_until(end);
      return std::move(result);
    });
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  Time busy_until_;
  bool is_forward_ = false;
  std::vector<Selection> selections_;
  std::uint64_t draws_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_dummy_device() { return std::make_unique<DummyDevice>(); }

}  // namespace outrider
