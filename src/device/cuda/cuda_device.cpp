#include "device/cuda/cuda_device.h"

#include <utility>

#include "device/cuda/block_copies.h"
#include "device/cuda/driver_gate.h"
#include "device/cuda/nccl_link.h"
#include "device/cuda/operations.h"
#include "device/cuda/packed_update.h"
#include "device/cuda/paged_cache.h"
#include "device/cuda/product_check.h"
#include "device/cuda/weight_packer.h"
#include "device/per_head.h"
#include "device/sections.h"

namespace outrider::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  // A loader has a parent. It finishes each operation before it returns, so that the parent can use the result at once.
  CudaDevice(std::string name, std::shared_ptr<Heap> heap, const GpuTraits& traits, const DeviceOptions& options,
             const std::shared_ptr<Queue>& parent)
      : name_(std::move(name)),
        is_loader_(parent != nullptr),
        context_(std::make_shared<Context>(std::move(heap), traits, !options.eager && !is_loader_, parent)),
        packer_(options),
        verdicts_folder_(options.packed_cache_bytes > 0 ? options.packed_cache_folder : "") {
    // The self-test's passes would else end too soon to try a joined graph.
    constexpr int kSelfTestPasses = 11;
    queue().hold_anyway(kSelfTestPasses);
  }

  std::string kernels() const override { return name_; }
  DeviceMemory memory() const override { return queue().heap()->memory(); }
  bool is_asynchronous() const override { return true; }
  double stalled_seconds() const override { return StallingCall::longest_seconds(); }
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
    std::unique_ptr<PackedWeight> weight = packer_.load(queue(), spec);
    unchecked_.emplace_back(weight->layout, weight->data);
    return weight;
  }

  std::unique_ptr<WeightUpdate> load_update(const Weight& weight, const UpdateSpec& spec) override {
    if (const auto* sectioned = as_sectioned(&weight)) return load_section_updates(*this, *sectioned, spec);
    const auto& packed = static_cast<const PackedWeight&>(weight);
    std::unique_ptr<PackedUpdate> update = pack_update(queue(), packed, spec);
    int most = packed.most_ranks;
    while (most < update->view.ranks && !packed.most_ranks.compare_exchange_weak(most, update->view.ranks)) {
    }
    return update;
  }

  std::int64_t bytes_per_slot(const CacheShape& shape) const override {
    return PagedCache::bytes_per_slot(shape, queue().traits());
  }

  std::unique_ptr<KvCache> make_cache(const CacheShape& shape, int slots) override {
    const auto turn = queue().take_turn();
    return std::make_unique<PagedCache>(queue(), shape, slots);
  }

  std::unique_ptr<KvCache> view_cache(const KvCache& whole, int first_head, const CacheShape& shape) const override {
    return std::make_unique<PagedCache>(static_cast<const PagedCache&>(whole), first_head, shape, queue().traits());
  }

  void read_block(const KvCache& cache, int block_size, BlockBytes<std::byte> block) override {
    in_turn(
        [&] { cuda::read_block(*context_, static_cast<const PagedCache&>(cache).all_layers(), block_size, block); });
  }

  void write_block(KvCache& cache, int block_size, BlockBytes<const std::byte> block) override {
    in_turn([&] { cuda::write_block(*context_, static_cast<PagedCache&>(cache).all_layers(), block_size, block); });
  }

  // Also for float16 operands. A row's scale is not known while it is written, and only bfloat16 needs none.
  DType input_type(const WeightSpec& spec) const override {
    return spec.dtype == DType::kFloat32 || spec.per_head ? DType::kFloat32 : DType::kBFloat16;
  }

  std::int64_t workspace_bytes(const WorkspaceSize& size) const override {
    return cuda::workspace_bytes(size, queue().traits());
  }

  // The model has been loaded, and its cache has not yet taken the room that a check needs.
  void reserve_workspace(const WorkspaceSize& size) override {
    in_turn([&] {
      Verdicts verdicts(verdicts_folder_, queue().heap()->gpu());
      std::set<WeightLayout> layouts;
      for (const auto& [layout, data] : std::exchange(unchecked_, {})) {
        if (!data.expired()) layouts.insert(layout);  // The self-test's weights are gone.
      }
      check_products(queue(), context_->products, layouts, size.rows, library_room(size, queue().traits()), verdicts);
      cuda::reserve_workspace(*context_, size);
    });
  }

  void run(const Operation& operation) override {
    if (const auto* op = std::get_if<LinearOp>(&operation); op != nullptr && as_sectioned(op->weight) != nullptr)
      return multiply_sections(*this, *as_sectioned(op->weight), *op);
    in_turn([&] { std::visit([this](const auto& op) { cuda::run(*context_, op); }, operation); });
  }

  void begin_pass(bool recurs) override {
    const auto turn = queue().take_turn();
    context_->selections.clear();
    queue().begin_pass(recurs);
  }

  std::future<PassResult> end_pass() override {
    const auto turn = queue().take_turn();
    std::vector<PendingSelections> selections = std::exchange(context_->selections, {});
    for (PendingSelections& pending : selections)
      if (!pending.is_read) pending.results = queue().read_later(pending.results.get(), pending.bytes);
    return std::async(std::launch::deferred,
                      [queue = shared_queue(), fence = queue().end_pass(), selections = std::move(selections)] {
                        {
                          const auto own_turn = queue->take_turn();
                          queue->wait_for(*fence);
                        }
                        PassResult result{.seconds = fence->seconds.value()};
                        for (const PendingSelections& pending : selections) add_selections(pending, result.selections);
                        return result;
                      });
  }

 private:
  Queue& queue() const { return context_->queue; }
  std::shared_ptr<Queue> shared_queue() const { return {context_, &queue()}; }

  template <typename Work>
  void in_turn(const Work& work) const {
    const auto turn = queue().take_turn();
    work();
    if (is_loader_) queue().synchronize();
  }

  std::string name_;
  bool is_loader_;
  std::shared_ptr<Context> context_;  // A link may outlast the device.
  WeightPacker packer_;
  std::filesystem::path verdicts_folder_;
  std::vector<std::pair<WeightLayout, std::weak_ptr<std::byte>>> unchecked_;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(const std::string& name, const GpuTraits& traits,
                                         const DeviceOptions& options) {
  return std::make_unique<CudaDevice>(name, std::make_shared<Heap>(options.local_rank), traits, options, nullptr);
}

}  // namespace outrider::cuda
