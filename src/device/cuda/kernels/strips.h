#pragma once

#include "device/cuda/kernels/tensor_core.h"
#include "device/cuda/kernels/weight_codes.h"
#include "device/cuda/kernels/weight_indices.h"

// Readers that turn a unit in shared memory into tensor-core fragments, a strip and a step at a time.
namespace outrider::cuda {

template <int Bits>
inline constexpr int kSharedLineBytes = line_bytes(Bits) + kLinePadding;
// A tile of line numbers, from which a lane learns which outputs its elements of a fragment belong to.
inline constexpr int kLineNumberBytes = kTile * kTile * 2;

template <typename T, int Strips>
class FloatStrips {
 public:
  __device__ __forceinline__ FloatStrips(const WeightLayout& /*layout*/, int first_strip, void* /*scratch*/)
      : first_strip_(first_strip) {}

  __device__ __forceinline__ void load(typename TensorCore<T>::Left& tile, const std::byte* unit, int strip, int step) {
    const int plane = (first_strip_ + strip) * kSteps + step;
    TensorCore<T>::load(tile, reinterpret_cast<const T*>(unit) + plane * kTile,
                        kSharedLineBytes<8 * sizeof(T)> / sizeof(T));
  }

 private:
  int first_strip_;
};

// Dequantizes into lines of the warp's own, kExpandedBytes for each strip.
class IndexedStrips {
 public:
  __device__ __forceinline__ IndexedStrips(const WeightLayout& layout, int first_strip, void* scratch)
      : layout_(layout), first_strip_(first_strip), lines_(static_cast<std::byte*>(scratch)) {}

  // A strip's steps must be asked for in order.
  __device__ __forceinline__ void load(TensorCore<__half>::Left& tile, const std::byte* unit, int strip, int step) {
    std::byte* lines = lines_ + strip * kExpandedBytes;
    const int lane = (first_strip_ + strip) * kTile + lane_index() % kTile;
    if (step == 0) expand_lines(layout_, unit, lane, lines);
    TensorCore<__half>::load(tile, reinterpret_cast<const __half*>(lines) + step * kTile, kExpandedLineBytes / 2);
  }

 private:
  const WeightLayout& layout_;
  int first_strip_;
  std::byte* lines_;
};

// Dequantizes in registers.
template <int Bits, int Strips, bool Uneven>
class CodeStrips {
  using Core = TensorCore<__half>;
  using Left = Core::Left;

 public:
  // The whole block must call this.
  __device__ __forceinline__ CodeStrips(const WeightLayout& layout, int first_strip, void* scratch)
      : layout_(layout), first_strip_(first_strip), span_(layout.span), grid_size_(layout.grid_size) {
    auto* numbers = static_cast<__half*>(scratch);
    for (int i = thread_index(); i < kTile * kTile; i += block_threads()) numbers[i] = __ushort_as_half(i / kTile);
    __syncthreads();
    Left lines;
    Core::load(lines, numbers, kTile);
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) grids_[i] = (first_strip * kTile + __half_as_ushort(lines.x[i])) * grid_size_;
  }

  // A strip's steps must be asked for in order.
  __device__ __forceinline__ void load(Left& tile, const std::byte* unit, int strip, int step) {
    Strip& state = strips_[strip];
    if (step == 0) {
      prepare_grids(layout_, unit + kTile * kSharedLineBytes<Bits>,
                    (first_strip_ + strip) * kTile + lane_index() % kTile);
      load_planes(state, unit, first_strip_ + strip);
    }
    if ((step * kTile & (span_ - 1)) == 0) {
      const int spans_before = span_ == kTile ? step : step / 2;
      const std::byte* grids =
          unit + kTile * kSharedLineBytes<Bits> + (spans_before * kPanelLanes + strip * kTile) * grid_size_;
      grid_size_ == 4 ? load_grids<unsigned>(state, grids) : load_grids<unsigned short>(state, grids);
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const unsigned weights =
          dequantize_pair<Bits, Uneven>(state.low[i], state.high[i], step, state.grids[i], layout_.levels);
      memcpy(static_cast<void*>(&tile.x[2 * i]), &weights, sizeof weights);
    }
  }

 private:
  static constexpr int kPairs = Left::num_elements / 2;

  struct Strip {
    unsigned low[kPairs];
    unsigned high[kPairs];
    GridPair grids[kPairs];
  };

  static __device__ __forceinline__ void load_field(unsigned (&words)[kPairs], const std::byte* unit, BitField field) {
    Left plane;
    Core::load(plane, reinterpret_cast<const __half*>(unit) + field.plane * kTile, kSharedLineBytes<Bits> / 2);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      memcpy(&words[i], &plane.x[2 * i], sizeof words[i]);
      words[i] >>= field.shift;
    }
  }

  static __device__ __forceinline__ void load_planes(Strip& state, const std::byte* unit, int strip) {
    load_field(state.low, unit, low_field(Bits, strip, 0));
    if constexpr (Bits > low_bits(Bits)) load_field(state.high, unit, high_field(Bits, strip, 0));
  }

  template <typename Grid>
  __device__ __forceinline__ void load_grids(Strip& state, const std::byte* grids) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const unsigned first = *reinterpret_cast<const Grid*>(grids + grids_[2 * i]);
      const unsigned second = *reinterpret_cast<const Grid*>(grids + grids_[2 * i + 1]);
      state.grids[i] = pair_grids(first, second);
    }
  }

  const WeightLayout& layout_;
  int first_strip_;
  int span_;
  int grid_size_;
  int grids_[2 * kPairs];  // The offset of each element's, in the first strip and span.
  Strip strips_[Strips] = {};
};

}  // namespace outrider::cuda
