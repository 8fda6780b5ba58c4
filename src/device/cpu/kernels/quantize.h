#pragma once

#include "device/cpu/kernels/codes.h"
#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/integer_dot.h"
#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/transpose.h"
#include "device/group_fit.h"

// Rounds inputs and weights to codes.
namespace outrider::cpu::OUTRIDER_ISA {

// To 8 bits, for inputs that share a scale.
class InputRounding {
 public:
  OUTRIDER_INLINE InputRounding(const float* values, int count)
      : largest_(largest_magnitude(values, count)),
        inverse_(largest_ > 1e-30F && largest_ < kInfinity ? 127 / largest_ : 0) {}

  // It carries the unit of the weights' levels. A value that is not finite makes it so too, and with it every output
  // of the row.
  OUTRIDER_INLINE float scale(const BlockFormat& format) const { return largest_ / 127 * format.levels.unit; }
  OUTRIDER_INLINE Ints codes(const float* values) const {
    return inverse_ > 0 ? round_to_integers(load(values) * inverse_) : Ints{};
  }

 private:
  float largest_;
  float inverse_;
};

template <typename Arithmetic>
std::ptrdiff_t quantized_input_bytes(int depth, const BlockFormat& format) {
  return depth * sizeof(typename Arithmetic::Input) + depth / format.group * sizeof(InputGroup);
}

template <typename Arithmetic>
void quantize_inputs(const float* values, int count, const BlockFormat& format, std::byte* input) {
  using Input = typename Arithmetic::Input;
  const int group = format.group;
  for (const float* end = values + count; values < end; values += group) {
    const InputRounding rounding(values, group);
    auto* codes = reinterpret_cast<Input*>(input + sizeof(InputGroup));
    Ints sums{};
    for (int i = 0; i < group; i += kLanes) {
      const Ints rounded = rounding.codes(values + i);
      sums += rounded;
      if constexpr (Arithmetic::kParts == 2) {
        store(codes + i, narrow_to_halves(swap_middle_pairs(rounded)));
      } else {
        store(codes + i, narrow_to_bytes(rounded));
      }
    }
    const auto add = [](auto a, auto b) { return a + b; };
    const int total = reduce(sums, add);
    const int first_pairs = reduce((lane_numbers() & 2) == 0 ? sums : Ints{}, add);
    const int start = format.is_centered() ? Arithmetic::start(first_pairs, total - first_pairs) : 0;
    store(input, InputGroup{rounding.scale(format), static_cast<float>(total), start, 0});
    input = reinterpret_cast<std::byte*>(codes + group);
  }
}

inline constexpr int kLargestGroup = 256;

// A group of weights in each lane.
struct VectorOfGroups {
  using Floats = OUTRIDER_ISA::Floats;
  static constexpr int kStride = 1;

  static OUTRIDER_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return OUTRIDER_ISA::multiply_add(a, b, c);
  }
};

// Lanes beyond the last row repeat it.
template <int Bits>
void quantize_weights(const float* values, int rows, int depth, const BlockFormat& format, std::uint8_t* codes,
                      GroupGrid* grids) {
  constexpr int kBias = Codes<Bits>::kBias;
  Floats group[kLargestGroup] = {};
  Floats importance[kLargestGroup];
  for (std::ptrdiff_t top = 0; top < rows; top += kLanes) {
    const auto row_of = [&](int lane) { return smaller<std::ptrdiff_t>(top + lane, rows - 1); };
    for (int first = 0; first < depth; first += format.group) {
      for (int lane = 0; lane < kLanes; lane += 4) {
        for (int i = 0; i < format.group; i += 4) {
          transpose_block<std::uint32_t>(
              [&](int row) { return values + row_of(lane + row) * depth + first + i; },
              [&](int column) { return reinterpret_cast<float*>(group + i + column) + lane; });
        }
      }
      GroupFit<VectorOfGroups> fit(group, importance, format.group, Bits);
      const auto grid = format.has_offsets ? fit.search() : fit.symmetric();
      // The codes are for the grid as it is stored.
      const Floats scale = widen_float16(narrow_to_float16(grid.scale));
      const Floats offset = widen_float16(narrow_to_float16(grid.offset));
      const Floats inverse = fit.inverse_of(scale);
      const Floats shift = format.has_offsets ? -offset * inverse : Floats{};
      Words steps[kLargestGroup / kStepDepth];
      for (int step = 0; step < format.group / kStepDepth; ++step) {
        steps[step] = Words{};
        OUTRIDER_UNROLL
        for (int byte = 0; byte < kStepDepth; ++byte)
          steps[step] |= bits_as<Words>(round_to_integers(fit.code(step * kStepDepth + byte, inverse, shift)) + kBias)
                         << (8 * byte);
      }
      for (int lane = 0; lane < kLanes; ++lane)
        grids[row_of(lane) * (depth / format.group) + first / format.group] = {scale[lane], offset[lane], kBias};
      for (int lane = 0; lane < kLanes; lane += 4) {
        for (int step = 0; step < format.group / kStepDepth; step += 4) {
          transpose_block<std::uint32_t>(
              [&](int row) { return reinterpret_cast<std::uint32_t*>(steps + step + row) + lane; },
              [&](int column) { return codes + row_of(lane + column) * depth + first + step * kStepDepth; });
        }
      }
    }
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
