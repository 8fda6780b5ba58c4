#include "device/cuda/paged_cache.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "device/cuda/kernels/attention.h"

namespace outrider::cuda {
namespace {

Element stored_for(DType dtype, const GpuTraits& gpu) {
  if (dtype == DType::kFloat8E4M3) return Element::kFloat8E4M3;
  if (dtype == DType::kFloat8E5M2) return Element::kFloat8E5M2;
  return dtype == DType::kInt8 ? Element::kInt8 : operand_for(dtype, gpu);
}

int vectors_of(const CacheShape& shape) { return shape.latent_dim > 0 ? 1 : 2; }

// Groups copies so that those of a wave can run at once, and each follows all earlier ones that touch its slots.
std::vector<std::vector<uint2>> in_waves(std::span<const SlotCopy> copies) {
  struct Use {
    std::size_t readable = 0;  // The first wave in which the slot may be read, or written.
    std::size_t writable = 0;
  };
  std::unordered_map<int, Use> uses;
  std::vector<std::vector<uint2>> waves;
  for (const auto [from, to] : copies) {
    if (from == to) continue;
    const std::size_t wave = std::max(uses[from].readable, uses[to].writable);
    uses[from].writable = std::max(uses[from].writable, wave + 1);
    uses[to] = {wave + 1, wave + 1};
    if (wave == waves.size()) waves.emplace_back();
    waves[wave].push_back({static_cast<unsigned>(from), static_cast<unsigned>(to)});
  }
  return waves;
}

}  // namespace

PagedCache::PagedCache(Queue& queue, const CacheShape& shape, int slots)
    : kv_heads_(shape.kv_heads),
      all_{.slots = slots,
           .heads = shape.layers * shape.kv_heads,
           .head_dim = shape.head_dim,
           .depth = round_up(shape.head_dim, kTile),
           .value_dim = shape.value_dim(),
           .vectors = vectors_of(shape),
           .stored = stored_for(shape.dtype, queue.traits()),
           .operand = operand_for(shape.dtype, queue.traits())} {
  if (!can_attend(all_, queue.traits())) {
    if (all_.is_latent()) {
      fail(
          "this GPU cannot attend to latent keys of {} features in {}; use --device cpu, or a 16-bit --dtype if they "
          "have at most {} and their values {}",
          shape.head_dim, name_of(shape.dtype), kMostLatentKey, kMostLatentDim);
    }
    fail("a GPU takes heads of up to {} features, and this model's have {}; use --device cpu", kMostHeadDim,
         shape.head_dim);
  }
  memory_ = queue.allocate_zeros(bytes_per_slot(shape) * slots);
  all_.entries = memory_.get();
  if (size_of(all_.stored) == 1) all_.scales = reinterpret_cast<float*>(all_.vector(all_.index(all_.heads, 0)));
}

std::int64_t PagedCache::bytes_per_slot(const CacheShape& shape) {
  const std::size_t size = outrider::size_of(shape.dtype);
  const std::size_t vector = size * round_up(shape.head_dim, kTile) + (size == 1 ? sizeof(float) : 0);
  return static_cast<std::int64_t>(vectors_of(shape) * vector * shape.layers * shape.kv_heads);
}

CacheView PagedCache::layer(int index) const {
  CacheView view = all_;
  const std::size_t first = all_.index(index * kv_heads_, 0);
  view.entries = all_.vector(first);
  if (view.scales != nullptr) view.scales += first;
  view.heads = kv_heads_;
  return view;
}

void PagedCache::copy_slots(Queue& queue, std::span<const SlotCopy> copies) {
  if (all_.heads == 0) return;
  for (const std::vector<uint2>& wave : in_waves(copies)) {
    queue.push(copy_entries({all_, queue.stage(wave), std::ssize(wave)}));
  }
}

}  // namespace outrider::cuda
