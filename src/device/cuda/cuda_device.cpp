#include "device/cuda/cuda_device.h"

#include <utility>

#include "device/cuda/nccl_link.h"
#include "device/cuda/operations.h"
#include "device/cuda/packed_update.h"
#include "device/cuda/paged_attention.h"
#include "device/cuda/paged_cache.h"
#include "device/cuda/weight_packer.h"
#include "device/per_head.h"
#include "device/sections.h"

namespace outrider::cuda {
namespace {

// Larger steps hide the cost of their launches, and come in so many shapes that graphs would be rebuilt all the time.
constexpr int kMostGraphRows = 32;

class CudaDevice final : public Device {
 public:
  // A loader has a parent. It finishes each operation before it returns, so that the parent can use the result at once.
  CudaDevice(std::string name, std::shared_ptr<Heap> heap, const GpuTraits& traits, const DeviceOptions& options,
             const std::shared_ptr<Queue>& parent)
      : name_(std::move(name)),
        is_loader_(parent != nullptr),
        context_(std::make_shared<Context>(std::move(heap), traits, !options.eager && !is_loader_, parent)),
        attention_(*context_),
        packer_(options) {}

  std::string kernels() const override { return name_; }
  DeviceMemory memory() const override { return queue().heap()->memory(); }
  std::unique_ptr<Link> connect(Link& host) override { return connect_by_nccl(shared_queue(), host); }

  std::unique_ptr<Device> make_loader() const override {
    in_turn([&] { queue().synchronize(); });
    return std::make_unique<CudaDevice>(name_, queue().heap(), queue().traits(), DeviceOptions{}, shared_queue());
  }

  DeviceUsage usage() const override { return {}; }

  double measure_bandwidth() override {
    const auto turn = queue().take_turn();
    return cuda::measure_bandwidth(*context_);
  }

  double measure_arithmetic(DType dtype, const std::optional<BlockFormat>& blocks) override {
    const auto turn = queue().take_turn();
    return cuda::measure_arithmetic(*context_, blocks ? Element::kFloat16 : operand_for(dtype, queue().traits()));
  }

  Buffer allocate(std::size_t floats) override {
    const auto turn = queue().take_turn();
    const Memory memory = queue().allocate(floats * sizeof(float));
    return {memory, pointer_to<float>(memory)};
  }

  void upload(std::span<const float> values, Rows target) override {
    in_turn([&] { cuda::upload(*context_, values, target); });
  }

  std::vector<float> download(Rows source) override {
    const auto turn = queue().take_turn();
    return cuda::download(*context_, source);
  }

  void synchronize() override {
    in_turn([&] { queue().synchronize(); });
  }

  std::int64_t weight_bytes(const WeightSpec& spec) const override {
    if (spec.per_head) return bytes_of_heads(*this, spec);
    return needs_sections(spec) ? bytes_of_sections(*this, spec) : lay_out_weight(spec, queue().traits())->bytes;
  }

  std::unique_ptr<Weight> load_weight(const WeightSpec& spec) override {
    if (spec.per_head) return load_heads(*this, spec);
    if (needs_sections(spec)) return load_sections(*this, spec);
    return packer_.load(queue(), spec);
  }

  std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) override {
    if (const auto* sectioned = as_sectioned(&weight)) return load_section_updates(*this, *sectioned, spec);
    return pack_update(queue(), static_cast<const PackedWeight&>(weight), spec);
  }

  std::int64_t bytes_per_slot(const CacheShape& shape) const override { return PagedCache::bytes_per_slot(shape); }

  std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) override {
    const auto turn = queue().take_turn();
    return std::make_unique<PagedCache>(queue(), shape, slots);
  }

  void embed(const EmbedOp& op) override {
    in_turn([&] { cuda::embed(*context_, op); });
  }

  void normalize(Rows input, const NormOp& norm, Activation activation, Rows output) override {
    in_turn([&] { cuda::normalize(*context_, input, norm, activation, output); });
  }

  void linear(const LinearOp& op) override {
    if (const auto* sectioned = as_sectioned(op.weight)) return multiply_sections(*this, *sectioned, op);
    in_turn([&] {
      if (op.input.count > kMostGraphRows) queue().forgo_graph();
      as_per_head(op.weight) != nullptr ? multiply_heads(*context_, op) : cuda::linear(*context_, op);
    });
  }

  void mix_experts(const ExpertsOp& op) override {
    in_turn([&] { cuda::mix_experts(*context_, op); });
  }

  void write_cache(const StepPlan& plan, const CacheWriteOp& op) override {
    in_turn([&] { attention_.write_cache(plan, op); });
  }

  void attend(const StepPlan& plan, const AttentionOp& op) override {
    in_turn([&] { attention_.attend(plan, op); });
  }

  void gather_rows(Rows source, std::span<const int> rows, Rows target) override {
    in_turn([&] { cuda::gather_rows(*context_, source, rows, target); });
  }

  void copy_rows(Rows source, Rows target) override {
    in_turn([&] { cuda::copy_rows(*context_, source, target, false); });
  }

  void add_rows(Rows source, Rows target) override {
    in_turn([&] { cuda::copy_rows(*context_, source, target, true); });
  }

  void copy_slots(KvCache& cache, std::span<const SlotCopy> copies) override {
    in_turn([&] { static_cast<PagedCache&>(cache).copy_slots(queue(), copies); });
  }

  void select_tokens(Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) override {
    in_turn([&] { cuda::select_tokens(*context_, logits, rows, selections); });
  }

 private:
  Queue& queue() const { return context_->queue; }
  std::shared_ptr<Queue> shared_queue() const { return {context_, &queue()}; }

  template <typename Operation>
  void in_turn(const Operation& operation) const {
    const auto turn = queue().take_turn();
    operation();
    if (is_loader_) queue().synchronize();
  }

  std::string name_;
  bool is_loader_;
  std::shared_ptr<Context> context_;  // A link may outlast the device.
  PagedAttention attention_;
  WeightPacker packer_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(const std::string& name, const GpuTraits& traits,
                                         const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(name, std::make_shared<Heap>(options.local_rank), traits, options, nullptr);
}

}  // namespace outrider::cuda
