#include <cuda_fp8.h>

#include "device/cuda/kernels/packing.h"
#include "device/cuda/kernels/primitives.h"
#include "device/group_fit.h"

namespace outrider::cuda {
namespace {

constexpr int kConvertThreads = 256;
// One for each word of a unit's plane.
constexpr int kPackThreads = kTile * kTile;
constexpr float kLargestFloat8 = 448;
constexpr float kLeastNormal = std::numeric_limits<float>::min();

class StoredLane {
 public:
  __device__ __forceinline__ StoredLane(const FloatSlab& slab, int lane)
      : row_(reinterpret_cast<const StoredRow*>(slab.data)[lane]),
        values_(slab.data + row_.offset),
        inputs_(is_padding() ? 0 : slab.inputs) {}

  __device__ __forceinline__ const StoredRow& row() const { return row_; }
  __device__ __forceinline__ bool is_padding() const { return row_.part == StoredRow::kPadding; }

  // Zero for padding.
  __device__ __forceinline__ float operator[](int input) const {
    if (input < 0 || input >= inputs_) return 0;
    if (row_.dtype == DType::kBFloat16) return __bfloat162float(as<__nv_bfloat16>(input));
    if (row_.dtype == DType::kFloat16) return __half2float(as<__half>(input));
    return row_.dtype == DType::kFloat32 ? as<float>(input) : static_cast<float>(as<double>(input));
  }

 private:
  template <typename T>
  __device__ __forceinline__ T as(int input) const {
    return reinterpret_cast<const T*>(values_)[input];
  }

  StoredRow row_;
  const std::byte* values_;
  int inputs_;
};

// A thread takes four inputs of a lane.
template <typename T>
__global__ void __launch_bounds__(kConvertThreads) convert_kernel(const ConvertArgs args) {
  const int first = (block_index() * kConvertThreads + thread_index()) * 4;
  const StoredLane lane(args.source, first / args.layout.depth());
  const int input = first % args.layout.depth();
  const float4 values{lane[input], lane[input + 1], lane[input + 2], lane[input + 3]};
  store_four(reinterpret_cast<T*>(args.target) + first, values);
  if (args.overflow == nullptr || lane.row().dtype == DType::kFloat16) return;
  const float largest = fmaxf(fmaxf(fabsf(values.x), fabsf(values.y)), fmaxf(fabsf(values.z), fabsf(values.w)));
  if (__half2float(narrow<__half>(largest)) == kInfinity) atomicMax(args.overflow, lane.row().part + 1);
}

// A group's sums are in order, so a thread takes a whole one. It keeps that in a bank of shared memory of its own.
struct ThreadGroup {
  using Floats = float;
  static constexpr int kStride = kWarp;

  static __device__ __forceinline__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
};

// Calls code(index) for each, and stores four at a time.
template <typename Code>
__device__ __forceinline__ void store_codes(std::uint8_t* target, int count, const Code& code) {
  for (int i = 0; i < count; i += 4)
    *reinterpret_cast<unsigned*>(target + i) = code(i) | code(i + 1) << 8 | code(i + 2) << 16 | code(i + 3) << 24;
}

__device__ __forceinline__ GroupGrid round_to_integers(float* values, BlockFormat format, std::uint8_t* codes) {
  GroupFit<ThreadGroup> fit(values, values + format.group * ThreadGroup::kStride, format.group, format.bits);
  const auto grid = format.has_offsets ? fit.search() : fit.symmetric();
  // The codes are for the grid as it is stored.
  const float scale = __half2float(narrow<__half>(grid.scale));
  const float offset = __half2float(narrow<__half>(grid.offset));
  const float inverse = fit.inverse_of(scale);
  const float shift = format.has_offsets ? -offset * inverse : 0;
  const int middle = 1 << (format.bits - 1);
  store_codes(codes, format.group,
              [&](int i) { return static_cast<unsigned>(static_cast<int>(fit.code(i, inverse, shift)) + middle); });
  return {scale, offset, static_cast<std::int16_t>(middle)};
}

__device__ __forceinline__ GroupGrid round_to_float8(const float* values, int group, std::uint8_t* codes) {
  // A NaN passes into the scale, since no code would show it.
  unsigned largest = 0;
  for (int i = 0; i < group; ++i) largest = max(largest, magnitude_bits(values[i * ThreadGroup::kStride]));
  const float exact = __uint_as_float(largest) / kLargestFloat8;
  const float scale = exact < kLeastNormal ? kLeastNormal : exact;
  store_codes(codes, group,
              [&](int i) { return unsigned{__nv_fp8_e4m3(values[i * ThreadGroup::kStride] / scale).__x}; });
  return {scale};
}

__global__ void __launch_bounds__(kWarp) quantize_kernel(const QuantizeArgs args) {
  const BlockFormat format = args.target.format;
  const int index = block_index() * kWarp + thread_index();
  const int first = index * format.group;
  const StoredLane lane(args.source, first / args.target.depth);
  std::uint8_t* codes = args.target.codes + first;
  if (lane.is_padding()) {
    store_codes(codes, format.group, [](int /*index*/) { return 0U; });
    args.target.grids[index] = {};
    return;
  }
  float* values = shared_at<float>(0) + thread_index();
  for (int i = 0, slot = first % args.target.depth; i < format.group; ++i, ++slot)
    values[i * ThreadGroup::kStride] = lane[args.input_order != nullptr ? args.input_order[slot] : slot];
  args.target.grids[index] = format.grid == BlockFormat::Grid::kFloat8 ? round_to_float8(values, format.group, codes)
                                                                       : round_to_integers(values, format, codes);
}

// Products make each weight a float16, from a float16 scale and an offset at the middle code.
__device__ __forceinline__ void store_grid(const GroupGrid& exact, const BlockFormat& format,
                                           const WeightLayout& layout, __half* target) {
  const float scale = format.scale_of(exact);
  target[0] = narrow<__half>(layout.is_float8 != 0 ? scale * 256 : scale);
  if (layout.grid_size == sizeof(__half)) return;
  const auto steps = static_cast<float>((1 << (layout.bits - 1)) - exact.zero);
  target[1] = narrow<__half>(steps * scale + exact.offset * static_cast<float>(exact.offset_factor));
}

// Of one lane of a unit, from its grids there. The first unit of a block also writes the head.
template <typename GridAt>
__device__ __forceinline__ void store_factors(const WeightLayout& layout, int unit, int lane, const GridAt& grid_at,
                                              std::byte* panel) {
  unsigned factors = 0;
  for (int index = 0; index < layout.spans(); ++index) {
    const GroupGrid grid = grid_at(index);
    unsigned factor = static_cast<std::uint8_t>(grid.scale_factor);
    if (layout.scaling == Scaling::kWithOffsets) factor |= grid.offset_factor << layout.factor_bits / 2;
    if (layout.scaling == Scaling::kPowerOfTwo) factor = __float_as_uint(grid.scale) >> 23;
    factors |= (factor & ((1U << layout.factor_bits) - 1)) << index * layout.factor_bits;
  }
  std::byte* own = panel + layout.rest_offset(unit) + lane * layout.rest_size;
  for (int i = 0; i < layout.rest_size; ++i) own[i] = static_cast<std::byte>(factors >> 8 * i);
  if (layout.head_size == 0 || unit % (1 << layout.block_shift) != 0) return;
  const GroupGrid shared = grid_at(0);
  std::byte* head = panel + layout.head_offset(unit) + lane * layout.head_size;
  if (layout.scaling == Scaling::kFloat8) {
    *reinterpret_cast<float*>(head) = shared.scale;
    return;
  }
  reinterpret_cast<__half*>(head)[0] = narrow<__half>(shared.scale);
  if (layout.scaling == Scaling::kWithOffsets) reinterpret_cast<__half*>(head)[1] = narrow<__half>(shared.offset);
}

// A block takes a unit, and a thread a lane.
__global__ void __launch_bounds__(kPanelLanes) pack_indices_kernel(const PackArgs args) {
  const WeightLayout& layout = args.layout;
  const int panel = block_index() / layout.units;
  const int unit = block_index() % layout.units;
  const int units = 1 << layout.block_shift;
  const std::uint8_t* block = args.source.codes + (panel * kPanelLanes + thread_index()) * args.source.depth +
                              unit / units * BlockFormat::kNestedDepth;
  std::byte* target = args.target + panel * layout.panel_bytes();
  const auto to_planes = [&]<typename Word>(const Word* words, int bytes, int offset) {
    for (int i = 0; i < bytes / int{sizeof(Word)}; ++i)
      reinterpret_cast<Word*>(target + offset)[i * kPanelLanes + thread_index()] = words[i];
  };
  to_planes(reinterpret_cast<const unsigned*>(block + unit % units * layout.rest_size), layout.rest_size,
            layout.rest_offset(unit));
  if (unit % units != 0) return;
  to_planes(reinterpret_cast<const std::uint16_t*>(block + units * layout.rest_size), layout.head_size,
            layout.head_offset(unit));
}

// A block takes a unit. A thread takes one place of all its tiles, which fills a word in each plane, and one grid.
__global__ void __launch_bounds__(kPackThreads) pack_kernel(const PackArgs args) {
  const WeightLayout& layout = args.layout;
  const CodeSlab& slab = args.source;
  const int panel = block_index() / layout.units;
  const int first_input = block_index() % layout.units * kUnitDepth;
  std::byte* target = args.target + panel * layout.panel_bytes();
  const auto slot_of = [&](int lane, int input) { return (panel * kPanelLanes + lane) * slab.depth + input; };

  const int line = thread_index() / kTile;
  const int place = first_input + thread_index() % kTile;
  const auto store_word = [&](int plane, std::uint64_t word) {
    *reinterpret_cast<std::uint16_t*>(target + layout.word_offset(line, place, plane)) =
        static_cast<std::uint16_t>(word);
  };
  // Each holds its planes end to end.
  const int low = low_bits(layout.bits);
  std::uint64_t low_words = 0;
  std::uint64_t high_words = 0;
  for (int strip = 0; strip < kStrips; ++strip) {
    for (int step = 0; step < kSteps && first_input + step * kTile < layout.inputs; ++step) {
      const unsigned code = slab.codes[slot_of(strip * kTile + line, place + step * kTile)] & ((1U << layout.bits) - 1);
      const BitField own_low = low_field(layout.bits, strip, step);
      const BitField own_high = high_field(layout.bits, strip, step);
      low_words |= std::uint64_t{code % (1U << low)} << (own_low.plane * 16 + own_low.shift);
      high_words |= std::uint64_t{code >> low} << ((own_high.plane - low) * 16 + own_high.shift);
    }
  }
  for (int plane = 0; plane < low; ++plane, low_words >>= 16) store_word(plane, low_words);
  for (int plane = low; plane < layout.bits; ++plane, high_words >>= 16) store_word(plane, high_words);

  const int lane = thread_index() % kPanelLanes;
  const int index = thread_index() / kPanelLanes;
  const auto grid_at = [&](int span) {
    const int input = first_input + span * layout.span;
    return input < layout.inputs ? slab.grids[slot_of(lane, input) / slab.format.group] : GroupGrid{};
  };
  if (layout.derives_grids()) {
    if (index == 0) store_factors(layout, first_input / kUnitDepth, lane, grid_at, target);
  } else if (index < layout.spans()) {
    const int offset = layout.grid_offset(lane, first_input + index * layout.span);
    store_grid(grid_at(index), slab.format, layout, reinterpret_cast<__half*>(target + offset));
  }
}

}  // namespace

// A panel's lanes and a unit's inputs make every grid of blocks exact.
Launch convert_floats(const ConvertArgs& args) {
  const int blocks = args.source.panels * args.layout.units * (kPanelLanes * kUnitDepth / 4 / kConvertThreads);
  return with_operand(args.layout.operand, [&]<typename T>(T) {
    return Launch(&convert_kernel<T>, dim3(blocks), kConvertThreads, 0, args);
  });
}

Launch quantize_floats(const QuantizeArgs& args) {
  const int group = args.target.format.group;
  const int blocks = args.target.panels * (kPanelLanes / kWarp) * (args.target.depth / group);
  return {&quantize_kernel, dim3(blocks), kWarp, 2 * group * kWarp * int{sizeof(float)}, args};
}

Launch pack_codes(const PackArgs& args) {
  const dim3 units(args.source.panels * args.layout.units);
  if (args.layout.is_indexed()) return {&pack_indices_kernel, units, kPanelLanes, 0, args};
  return {&pack_kernel, units, kPackThreads, 0, args};
}

}  // namespace outrider::cuda
