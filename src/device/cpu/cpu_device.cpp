#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <cstring>

#include "base/host.h"
#include "device/cpu/operations.h"
#include "device/cpu/packed_cache.h"
#include "device/cpu/packed_update.h"
#include "device/cpu/packed_weight.h"
#include "device/cpu/tiled_cache.h"
#include "device/per_head.h"
#include "device/sections.h"

namespace outrider {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const cpu::KernelSet& set, const DeviceOptions& options, const cpu::ThreadPool::Placement& place)
      : set_(set),
        context_(set, options.threads, place),
        packed_cache_(options.packed_cache_folder, options.packed_cache_bytes) {}

  std::string kernels() const override { return std::string(set_.name); }
  DeviceMemory memory() const override {
    const HostMemory host = host_memory();
    return {host.limit, host.available};
  }
  std::unique_ptr<Device> make_loader() const override { return make_cpu_device(set_, {}); }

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
      std::copy_n(values.data() + std::ptrdiff_t{row} * target.width, target.width, target.row(row));
    }
  }

  std::vector<float> download(Rows source) override {
    std::vector<float> values(static_cast<std::size_t>(source.count) * source.width);
    copy_rows(source, {values.data(), source.count, source.width, source.width});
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
    packed_cache_.load_or_pack(context_, spec, *weight);
    for (int part = 0; part < std::ssize(spec.parts); ++part) {
      if (const auto& bias = spec.parts[part].bias) weight->scatter(part, bias->to_floats(), 0, weight->bias);
    }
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

  void embed(const EmbedOp& op) override { cpu::embed(context_, op); }

  void normalize(Rows input, const NormOp& norm, Activation activation, Rows output) override {
    context_.for_each_row(input.count, input.width, [&](int row, int /*thread*/) {
      normalize_row(context_, input.row(row), input.width, norm, output.row(row));
      if (activation != Activation::kNone) context_.kernels.activate(output.row(row), output.width, activation);
    });
  }

  void linear(const LinearOp& op) override {
    if (const auto* sectioned = as_sectioned(op.weight)) return multiply_sections(*this, *sectioned, op);
    as_per_head(op.weight) != nullptr ? cpu::multiply_heads(context_, op) : cpu::linear(context_, op);
  }

  void mix_experts(const ExpertsOp& op) override { cpu::mix_experts(context_, op); }

  void write_cache(const StepPlan& plan, const CacheWriteOp& op) override { cpu::write_cache(context_, plan, op); }

  void attend(const StepPlan& plan, const AttentionOp& op) override { cpu::attend(context_, plan, op); }

  void gather_rows(Rows source, std::span<const int> rows, Rows target) override {
    for (int row = 0; row < std::ssize(rows); ++row) {
      std::memmove(target.row(row), source.row(rows[row]), source.width * sizeof(float));
    }
  }

  void copy_rows(Rows source, Rows target) override {
    for (int row = 0; row < source.count; ++row) std::copy_n(source.row(row), source.width, target.row(row));
  }

  void add_rows(Rows source, Rows target) override {
    context_.for_each_row(source.count, source.width, [&](int row, int /*thread*/) {
      std::transform(source.row(row), source.row(row) + source.width, target.row(row), target.row(row), std::plus());
    });
  }

  void copy_slots(KvCache& opaque, std::span<const SlotCopy> copies) override {
    const auto& cache = static_cast<const cpu::TiledCache&>(opaque);
    context_.pool.run(copies.empty() ? 0 : cache.shape().layers, [&](int layer, int thread) {
      auto* lane = context_.per_thread[thread].bytes.reserve<std::byte>(cache.lane_bytes());
      for (int head = 0; head < cache.shape().kv_heads; ++head) {
        for (const auto [from, to] : copies) {
          cache.read_lane(cache.tile(layer, head, from), from % cpu::kTileSlots, lane);
          cache.write_lane(lane, cache.tile(layer, head, to), to % cpu::kTileSlots);
        }
      }
    });
  }

  void select_tokens(Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) override {
    cpu::select_tokens(context_, logits, rows, selections);
  }

 private:
  cpu::KernelSet set_;
  cpu::Context context_;
  cpu::WeightArena arena_;
  cpu::PackedCache packed_cache_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const cpu::KernelSet& kernels, const DeviceOptions& options,
                                        const cpu::ThreadPool::Placement& place) {
  return std::make_unique<CpuDevice>(kernels, options, place);
}

}  // namespace outrider
