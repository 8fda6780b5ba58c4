#include "device/cuda/paged_cache.h"

#include "base/error.h"
#include "device/cuda/kernels/attention.h"

namespace outrider::cuda {
namespace {

Element stored_for(DType dtype, const GpuTraits& gpu) {
  if (dtype == DType::kFloat8E4M3) return Element::kFloat8E4M3;
  if (dtype == DType::kFloat8E5M2) return Element::kFloat8E5M2;
  return dtype == DType::kInt8 ? Element::kInt8 : operand_for(dtype, gpu);
}

// The 8-bit types widen to float16 exactly.
Element multiplied_for(DType dtype, const GpuTraits& gpu) {
  return outrider::size_of(dtype) == 1 ? Element::kFloat16 : operand_for(dtype, gpu);
}

int vectors_of(const CacheShape& shape) { return shape.latent_dim > 0 ? 1 : 2; }

void check_heads(const CacheView& cache, DType dtype, const GpuTraits& gpu) {
  if (can_attend(cache, gpu)) return;
  if (cache.is_latent()) {
    fail(
        "this GPU cannot attend to latent keys of {} features in {}; use --device cpu, or a 16-bit --dtype if they "
        "have at most {} and their values {}",
        cache.head_dim, name_of(dtype), kMostLatentKey, kMostHeadDim);
  }
  fail(
      "this GPU cannot attend to heads of {} features in {}; use --device cpu, or a 16-bit --dtype if they have at "
      "most {}",
      cache.head_dim, name_of(dtype), kMostHeadDim);
}

CacheView heads_of(CacheView cache, int first, int count) {
  const std::size_t index = cache.index(first, 0);
  cache.entries = cache.vector(index);
  if (cache.scales != nullptr) cache.scales += index;
  cache.heads = count;
  return cache;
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
           .vector_depth = round_up(shape.head_dim, kTile),
           .stored = stored_for(shape.dtype, queue.traits()),
           .operand = multiplied_for(shape.dtype, queue.traits())} {
  check_heads(all_, shape.dtype, queue.traits());
  memory_ = queue.allocate_zeros(bytes_per_slot(shape, queue.traits()) * slots);
  all_.entries = memory_.get();
  if (all_.operand == Element::kFloat16) all_.scales = reinterpret_cast<float*>(all_.vector(all_.index(all_.heads, 0)));
}

PagedCache::PagedCache(const PagedCache& whole, int first_head, const CacheShape& shape, const GpuTraits& gpu)
    : kv_heads_(shape.kv_heads),
      all_(heads_of(whole.all_, first_head, shape.layers * shape.kv_heads)),
      memory_(whole.memory_) {
  all_.halves = divide_up(shape.head_dim, whole.all_.head_dim);
  all_.head_dim = shape.head_dim;
  all_.depth = round_up(shape.head_dim, kTile);
  all_.value_dim = shape.value_dim();
  check_heads(all_, shape.dtype, gpu);
}

std::int64_t PagedCache::bytes_per_slot(const CacheShape& shape, const GpuTraits& gpu) {
  const std::size_t scale = multiplied_for(shape.dtype, gpu) == Element::kFloat16 ? sizeof(float) : 0;
  const std::size_t vector = outrider::size_of(shape.dtype) * round_up(shape.head_dim, kTile) + scale;
  return static_cast<std::int64_t>(vectors_of(shape) * vector * shape.layers * shape.kv_heads);
}

CacheView PagedCache::layer(int index) const { return heads_of(all_, index * kv_heads_, kv_heads_); }

}  // namespace outrider::cuda
