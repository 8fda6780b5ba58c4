#pragma once

#include "base/codebook.h"
#include "base/codebook_tables.h"
#include "device/cuda/kernels/weight_grids.h"

// Turns indices into a codebook into weights. A thread takes a group, which is half of a lane's unit.
namespace outrider::cuda {

// A warp expands its 16 lanes of a unit into lines of float16, an odd number of chunks apart.
inline constexpr int kExpandedLineBytes = 2 * kUnitDepth + kChunkBytes;
inline constexpr int kExpandedBytes = kTile * kExpandedLineBytes;

template <Codebook Book>
static __device__ const CodebookEntries<Book> kDeviceEntries{};

class LaneIndices {
 public:
  using Word = unsigned;

  __device__ __forceinline__ LaneIndices(const std::byte* head, const std::byte* unit, int lane)
      : head_(reinterpret_cast<const unsigned short*>(head) + lane),
        unit_(reinterpret_cast<const unsigned*>(unit) + lane) {}

  __device__ __forceinline__ Word word(int index) const { return unit_[index * kPanelLanes]; }
  __device__ __forceinline__ Word half(int index) const { return head_[index * kPanelLanes]; }
  template <Codebook Book>
  static __device__ __forceinline__ Word entry(Word index) {
    return __ldg(kDeviceEntries<Book>.codes + index);
  }

 private:
  const unsigned short* head_;
  const unsigned* unit_;
};

class GroupCodes {
 public:
  // `group` counts from the start of a panel or of a block.
  __device__ __forceinline__ GroupCodes(Codebook codebook, const LaneIndices& indices, unsigned group) {
    with_codebook(codebook, [&]<Codebook Book>() {
      const IndexedGroup<Book, LaneIndices> own(indices, static_cast<int>(group % CodebookLayout::kGroups));
#pragma unroll
      for (int run = 0; run < CodebookLayout::kRuns; ++run) codes_[run] = own.codes(run);
      scales_[0] = own.factor(0);
      scales_[1] = own.factor(1);
    });
#pragma unroll
    for (unsigned& scale : scales_) scale = half_bits(half_value(indices.half(0)) * static_cast<float>(scale));
  }

  // Of one of the group's weights.
  __device__ __forceinline__ unsigned code(int index) const {
    const int run = index / CodebookLayout::kRunDepth;
    const unsigned codes = run < 2 ? (run == 0 ? codes_[0] : codes_[1]) : (run == 2 ? codes_[2] : codes_[3]);
    return codes >> code_shift(index % CodebookLayout::kRunDepth) & 15;
  }
  __device__ __forceinline__ float scale(int index) const {
    return half_value(index < kTile ? scales_[0] : scales_[1]);
  }

  // Writes the group's weights as float16.
  __device__ __forceinline__ void expand(const LevelBytes& levels, void* target) const {
#pragma unroll
    for (int run = 0; run < CodebookLayout::kRuns; ++run) {
      const auto scales = bits_as<__half2>(scales_[run / 2] * 0x00010001);
      const uint2 first = weights_of_four(codes_[run], levels, scales);
      const uint2 second = weights_of_four(codes_[run] >> 16, levels, scales);
      static_cast<uint4*>(target)[run] = {first.x, second.x, first.y, second.y};
    }
  }

 private:
  // Those of the even nibbles, and those of the odd ones.
  static __device__ __forceinline__ uint2 weights_of_four(unsigned codes, const LevelBytes& levels, __half2 scales) {
    const unsigned upper = __byte_perm(0xff00, 0, codes >> 3 & 0x1111);
    const auto look_up = [&](const unsigned(&bytes)[4]) {
      return (__byte_perm(bytes[0], bytes[1], codes) & ~upper) | (__byte_perm(bytes[2], bytes[3], codes) & upper);
    };
    const unsigned low = look_up(levels.low);
    const unsigned high = look_up(levels.high);
    const auto pair = [&](unsigned selector) {
      return bits_as<unsigned>(__hmul2(bits_as<__half2>(__byte_perm(low, high, selector)), scales));
    };
    return {pair(0x6240), pair(0x7351)};
  }

  unsigned codes_[CodebookLayout::kRuns];
  unsigned scales_[2];
};

// From global memory.
__device__ __forceinline__ GroupCodes group_of(const WeightLayout& layout, const std::byte* panel, int lane,
                                               int input) {
  const int unit = input / kUnitDepth;
  return {layout.codebook,
          {panel + layout.head_offset(unit), panel + layout.rest_offset(unit), lane},
          static_cast<unsigned>(input) / CodebookLayout::kGroupDepth};
}

// In shared memory, a unit of indices has only the padding of its lines, which begins with the unit's number.
inline constexpr int kIndexTailOffset = kTile * kChunkBytes;

__device__ __forceinline__ void fetch_indices(const WeightLayout& layout, const std::byte* panel, int unit, int thread,
                                              std::byte* target) {
  if (thread == 0) *reinterpret_cast<int*>(target) = unit;
  fetch_tail(layout, panel, unit, thread, target + kIndexTailOffset);
}

// From a unit in shared memory. The whole warp must call it, with threads i and i + 16 naming the lane of line i.
__device__ __forceinline__ void expand_lines(const WeightLayout& layout, const std::byte* unit, int lane,
                                             std::byte* lines) {
  const int group = lane_index() / kTile;
  const std::byte* head = unit + kIndexTailOffset;
  const GroupCodes codes(layout.codebook, {head, head + layout.head_bytes(), lane},
                         2 * *reinterpret_cast<const unsigned*>(unit) + group);
  __syncwarp();  // All have read the lines of the unit before.
  codes.expand(layout.levels, lines + lane_index() % kTile * kExpandedLineBytes + group * kUnitDepth);
  __syncwarp();
}

}  // namespace outrider::cuda
