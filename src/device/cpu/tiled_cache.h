#pragma once

#include <cstddef>

#include "device/cpu/context.h"
#include "device/device.h"

namespace outrider::cpu {

// Keys and values as [stripe][layer][head][tile], in tiles that the attention kernel multiplies as they lie. A stripe
// of 16 tiles lets a head's consecutive blocks stream from memory, while a cache that fills from its first slot
// touches memory from its start. The tiles of a latent cache have keys alone, and must first be expanded.
class TiledCache : public KvCache {
 public:
  TiledCache(const Context& context, const CacheShape& shape, int slots);
  // As Device::view_cache says. A head that takes two has half of its features in a tile of each. Keys thus stay where
  // keys are and values where values are, so what one view leaves in a slot is as harmless to another as its own.
  TiledCache(const TiledCache& whole, int first_head, const CacheShape& shape);

  static std::size_t bytes_per_slot(const CacheShape& shape);

  const CacheShape& shape() const { return shape_; }
  int depth() const { return depth_; }  // The head size, padded.
  std::size_t tile_bytes() const { return tile_bytes_; }
  int halves() const { return halves_; }  // One, unless a head takes two tiles.
  // From the first of those to the second.
  std::size_t half_stride() const { return kStripeTiles * tile_bytes_; }

  // The tile that holds `slot`, at lane slot % kTileSlots.
  std::byte* tile(int layer, int head, int slot) const {
    const std::size_t stripe = slot / (kStripeTiles * kTileSlots);
    const std::size_t first =
        (stripe * stripe_heads_ + first_head_ + (static_cast<std::size_t>(layer) * shape_.kv_heads + head) * halves_) *
        kStripeTiles;
    return memory_.get() + (first + slot / kTileSlots % kStripeTiles) * tile_bytes_;
  }

  // A lane's contents as one run: `depth` stored values of the key, as many of any value, and any scales.
  void read_lane(const std::byte* tile, int lane, std::byte* key_and_value) const;
  void write_lane(const std::byte* key_and_value, std::byte* tile, int lane) const;
  std::size_t lane_bytes() const { return halves_ * tile_bytes_ / kTileSlots; }

  // Of every head, as whole tiles if `count` is a multiple of theirs, and otherwise as lanes.
  void read_slots(int first, int count, std::byte* target) const;
  void write_slots(const std::byte* source, int first, int count);

  // Writes a latent tile as an ordinary one, of twice the size, whose values are its keys.
  void expand(const std::byte* tile, std::byte* target) const;

 private:
  static constexpr int kStripeTiles = kSegmentTiles;

  template <typename Move>
  void for_each_run(int lane, const Move& move) const;

  CacheShape shape_;
  int stripe_heads_;
  int first_head_ = 0;
  int halves_ = 1;
  int depth_;
  int group_;
  std::size_t tile_bytes_;
  Memory memory_;
};

}  // namespace outrider::cpu
