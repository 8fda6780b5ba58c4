#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/host.h"
#include "base/stopwatch.h"
#include "device/cpu/operations.h"
#include "device/cpu/packed_update.h"
#include "device/cpu/packed_weight.h"
#include "device/cpu/tiled_cache.h"
#include "device/packed_cache.h"
#include "device/per_head.h"
#include "device/sections.h"

namespace outrider {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const cpu::KernelSet& set, const DeviceOptions& options, const ThreadPool::Placement& place)
      : context_(set, options.threads, place), packed_cache_(options.packed_cache_folder, options.packed_cache_bytes) {}

  std::string kernels() const override { return std::string(context_.set.name); }
  DeviceMemory memory() const override {
    const HostMemory host = host_memory();
    return {host.limit, host.available};
  }
  bool is_asynchronous() const override { return false; }
  std::unique_ptr<Device> make_loader() const override { return make_cpu_device(context_.set, {}); }

  DeviceUsage usage() const override { return {context_.pool.shared_jobs(), context_.pool.shared_seconds()}; }
  double measure_bandwidth() override { return cpu::measure_bandwidth(context_); }
  double measure_arithmetic(DType dtype, const std::optional<BlockFormat>& blocks) override {
    return cpu::measure_arithmetic(context_, dtype, blocks);
  }

  Buffer allocate(std::size_t floats) override {
    const cpu::Memory memory = cpu::map_memory(floats * sizeof(float));
    return {memory, reinterpret_cast<float*>(memory.get())};
  }

  void upload(std::span<const float> values, Rows target) override {
    for (int row = 0; row < target.count; ++row) {
      std::memcpy(target.at(row), values.data() + std::ptrdiff_t{row} * target.width, target.width * sizeof(float));
    }
  }

  std::vector<float> download(Rows source) override {
    std::vector<float> values(static_cast<std::size_t>(source.count) * source.width);
    cpu::run(context_, CopyOp{source, {values.data(), source.count, source.width, source.width}});
    return values;
  }

  void synchronize() override {}

  std::int64_t weight_bytes(const WeightSpec& spec) const override {
    if (spec.per_head) return bytes_of_heads(*this, spec);
    return needs_sections(spec) ? bytes_of_sections(*this, spec) : lay_out_weight(context_, spec)->bytes;
  }

  std::unique_ptr<Weight> load_weight(const WeightSpec& spec) override {
    if (spec.per_head) return load_heads(*this, spec);
    if (needs_sections(spec)) return load_sections(*this, spec);
    std::unique_ptr<cpu::PackedWeight> weight = lay_out_weight(context_, spec);
    weight->data = arena_.allocate(weight->bytes);
    pack_weight(context_, packed_cache_, spec, *weight);
    weight->read_bias(spec);
    return weight;
  }

  std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) override {
    if (const auto* sectioned = as_sectioned(&weight)) return load_section_updates(*this, *sectioned, spec);
    return pack_update(context_, arena_, static_cast<const cpu::PackedWeight&>(weight), spec);
  }

  std::int64_t bytes_per_slot(const CacheShape& shape) const override {
    return static_cast<std::int64_t>(cpu::TiledCache::bytes_per_slot(shape));
  }

  std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) override {
    return std::make_unique<cpu::TiledCache>(context_, shape, slots);
  }

  std::unique_ptr<KvCache> view_cache(const KvCache& whole, int first_head, const CacheShape& shape) const override {
    return std::make_unique<cpu::TiledCache>(static_cast<const cpu::TiledCache&>(whole), first_head, shape);
  }

  void read_block(const KvCache& cache, int block_size, BlockBytes<std::byte> block) override {
    static_cast<const cpu::TiledCache&>(cache).read_slots(block.index * block_size, block_size, block.bytes);
  }

  void write_block(KvCache& cache, int block_size, BlockBytes<const std::byte> block) override {
    static_cast<cpu::TiledCache&>(cache).write_slots(block.bytes, block.index * block_size, block_size);
  }

  std::int64_t workspace_bytes(const WorkspaceSize& size) const override {
    return input_bytes(size) + size.expert_floats * std::int64_t{sizeof(float)};
  }

  void reserve_workspace(const WorkspaceSize& size) override {
    context_.shared.reserve<std::byte>(input_bytes(size));
    context_.carried.reserve<float>(size.expert_floats);
  }

  void run(const Operation& operation) override {
    if (const auto* op = std::get_if<LinearOp>(&operation); op != nullptr && as_sectioned(op->weight) != nullptr)
      return multiply_sections(*this, *as_sectioned(op->weight), *op);
    std::visit([this](const auto& op) { cpu::run(context_, op); }, operation);
  }

  void begin_pass(bool /*recurs*/) override {
    context_.selections.clear();
    pass_ = {};
  }

  std::future<PassResult> end_pass() override {
    std::promise<PassResult> result;
    result.set_value({std::exchange(context_.selections, {}), pass_.seconds()});
    return result.get_future();
  }

 private:
  // Products take their inputs as floats, and also as codes if adapters update a quantized weight.
  static std::int64_t input_bytes(const WorkspaceSize& size) {
    return std::max(size.elements, size.expert_floats) * (size.has_adapters ? 6 : 4);
  }

  cpu::Context context_;
  cpu::WeightArena arena_;
  PackedCache packed_cache_;
  Stopwatch pass_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const cpu::KernelSet& kernels, const DeviceOptions& options,
                                        const ThreadPool::Placement& place) {
  return std::make_unique<CpuDevice>(kernels, options, place);
}

}  // namespace outrider
