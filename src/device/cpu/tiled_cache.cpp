#include "device/cpu/tiled_cache.h"

#include <cstring>
#include <type_traits>

namespace outrider::cpu {
namespace {

std::size_t vectors_of(const CacheShape& shape) { return shape.latent_dim > 0 ? 1 : 2; }

std::size_t bytes_per_lane(const CacheShape& shape) {
  const std::size_t size = size_of(shape.dtype);
  return vectors_of(shape) * (size * round_up(shape.head_dim, kDepthAlignment) + (size == 1 ? sizeof(float) : 0));
}

// Keys are [feature / Group][lane][Group] and values [lane / Group][feature][Group], as the kernel sums the former
// over features and the latter over lanes. Calls move(offset in the tile, offset in the run, size) for a tile that has
// `depth` of the head's `whole_depth` features, from `first` on.
template <std::size_t Size, std::size_t Group, typename Move>
void walk_lane(std::size_t depth, std::size_t first, std::size_t whole_depth, std::size_t vectors, std::size_t lane,
               const Move& move) {
  for (std::size_t feature = 0; feature < depth; feature += Group) {
    move((feature * kTileSlots + lane * Group) * Size, (first + feature) * Size,
         std::integral_constant<int, Size * Group>());
  }
  const std::size_t values = (kTileSlots + lane / Group * Group) * depth + lane % Group;
  for (std::size_t feature = 0; vectors == 2 && feature < depth; ++feature) {
    move((values + feature * Group) * Size, (whole_depth + first + feature) * Size,
         std::integral_constant<int, Size>());
  }
  for (std::size_t scale = 0; Size == 1 && scale < vectors; ++scale) {
    move(vectors * depth * kTileSlots + (scale * kTileSlots + lane) * sizeof(float),
         vectors * whole_depth + scale * sizeof(float), std::integral_constant<int, sizeof(float)>());
  }
}

}  // namespace

TiledCache::TiledCache(const Context& context, const CacheShape& shape, int slots)
    : shape_(shape),
      stripe_heads_(shape.layers * shape.kv_heads),
      depth_(round_up(shape.head_dim, kDepthAlignment)),
      group_(context.format(shape.dtype).group),
      tile_bytes_(bytes_per_lane(shape) * kTileSlots),
      memory_(map_memory(bytes_per_slot(shape) * round_up<std::size_t>(slots, kStripeTiles * kTileSlots))) {}

TiledCache::TiledCache(const TiledCache& whole, int first_head, const CacheShape& shape)
    : shape_(shape),
      stripe_heads_(whole.stripe_heads_),
      first_head_(first_head),
      halves_(divide_up(shape.head_dim, whole.shape_.head_dim)),
      depth_(halves_ * whole.depth_),
      group_(whole.group_),
      tile_bytes_(whole.tile_bytes_),
      memory_(whole.memory_) {}

std::size_t TiledCache::bytes_per_slot(const CacheShape& shape) {
  return bytes_per_lane(shape) * shape.layers * shape.kv_heads;
}

template <typename Move>
void TiledCache::for_each_run(int lane, const Move& move) const {
  const std::size_t depth = depth_ / halves_;
  for (int half = 0; half < halves_; ++half) {
    const auto move_half = [move, offset = half * half_stride()](std::size_t in_tile, std::size_t in_run, auto size) {
      move(offset + in_tile, in_run, size);
    };
    if (shape_.dtype == DType::kFloat32) {
      walk_lane<4, 1>(depth, half * depth, depth_, vectors_of(shape_), lane, move_half);
    } else if (size_of(shape_.dtype) == 1 && group_ == 2) {
      walk_lane<1, 2>(depth, half * depth, depth_, vectors_of(shape_), lane, move_half);
    } else if (size_of(shape_.dtype) == 1) {
      walk_lane<1, 1>(depth, half * depth, depth_, vectors_of(shape_), lane, move_half);
    } else if (group_ == 2) {
      walk_lane<2, 2>(depth, half * depth, depth_, vectors_of(shape_), lane, move_half);
    } else {
      walk_lane<2, 1>(depth, half * depth, depth_, vectors_of(shape_), lane, move_half);
    }
  }
}

void TiledCache::read_lane(const std::byte* tile, int lane, std::byte* key_and_value) const {
  for_each_run(lane, [=](std::size_t in_tile, std::size_t in_run, auto size) {
    std::memcpy(key_and_value + in_run, tile + in_tile, size);
  });
}

void TiledCache::write_lane(const std::byte* key_and_value, std::byte* tile, int lane) const {
  for_each_run(lane, [=](std::size_t in_tile, std::size_t in_run, auto size) {
    std::memcpy(tile + in_tile, key_and_value + in_run, size);
  });
}

void TiledCache::read_slots(int first, int count, std::byte* target) const {
  const int run = count % kTileSlots == 0 ? kTileSlots : 1;
  for (int head = 0; head < stripe_heads_; ++head) {
    for (int slot = first; slot < first + count; slot += run, target += run * lane_bytes()) {
      if (run == 1) read_lane(tile(0, head, slot), slot % kTileSlots, target);
      if (run > 1) std::memcpy(target, tile(0, head, slot), tile_bytes_);
    }
  }
}

void TiledCache::write_slots(const std::byte* source, int first, int count) {
  const int run = count % kTileSlots == 0 ? kTileSlots : 1;
  for (int head = 0; head < stripe_heads_; ++head) {
    for (int slot = first; slot < first + count; slot += run, source += run * lane_bytes()) {
      if (run == 1) write_lane(source, tile(0, head, slot), slot % kTileSlots);
      if (run > 1) std::memcpy(tile(0, head, slot), source, tile_bytes_);
    }
  }
}

}  // namespace outrider::cpu
