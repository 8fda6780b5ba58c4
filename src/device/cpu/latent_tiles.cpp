#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "device/cpu/tiled_cache.h"

namespace outrider::cpu {
namespace {

// Every instruction set has vectors of this size.
constexpr std::size_t kVectorBytes = 16;

// A square of elements, with a vector for each line.
template <typename Element>
class Square {
 public:
  static constexpr std::size_t kSide = kVectorBytes / sizeof(Element);

  Square(const std::byte* source, std::size_t stride) {
    for (std::size_t line = 0; line < kSide; ++line) std::memcpy(&lines_[line], source + line * stride, kVectorBytes);
  }

  // A perfect shuffle rotates the bits of an element's number by one, so a few of them exchange line and column.
  void transpose() {
#pragma GCC unroll 4
    for (std::size_t step = 1; step < kSide; step *= 2) {
      const Square before = *this;
#pragma GCC unroll 8
      for (std::size_t line = 0; line < kSide / 2; ++line) {
        const Line low = before.lines_[line];
        const Line high = before.lines_[line + kSide / 2];
        lines_[2 * line] = interleave<0>(low, high, kLanes);
        lines_[2 * line + 1] = interleave<kSide / 2>(low, high, kLanes);
      }
    }
  }

  // Transposes within each element, which holds two by two values.
  void transpose_pairs() {
    using Value = std::conditional_t<sizeof(Element) == 4, std::uint8_t, std::uint16_t>;
    using Values [[gnu::vector_size(kVectorBytes)]] = Value;
    for (Line& line : lines_)
      line =
          reinterpret_cast<Line>(swap_middles(reinterpret_cast<Values>(line), std::make_index_sequence<4 * kSide>{}));
  }

  void store(std::byte* target, std::size_t stride) const {
    for (std::size_t line = 0; line < kSide; ++line) std::memcpy(target + line * stride, &lines_[line], kVectorBytes);
  }

 private:
  using Line [[gnu::vector_size(kVectorBytes)]] = Element;
  static constexpr std::make_index_sequence<kSide> kLanes{};

  template <std::size_t First, std::size_t... Lane>
  static Line interleave(Line even, Line odd, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(even, odd, (First + Lane / 2 + Lane % 2 * kSide)...);
  }

  template <typename Values, std::size_t... Lane>
  static Values swap_middles(Values values, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(values, values, (Lane / 4 * 4 + Lane % 2 * 2 + Lane / 2 % 2)...);
  }

  Line lines_[kSide];
};

// From [feature / Group][lane][Group] to [lane / Group][feature][Group]. An element is Group x Group values.
template <typename Element, std::size_t Group = 1>
void transpose_keys(const std::byte* keys, std::size_t depth, std::byte* values) {
  const std::size_t key_stride = kTileSlots / Group * sizeof(Element);
  const std::size_t value_stride = depth / Group * sizeof(Element);
  for (std::size_t feature = 0; feature < depth / Group; feature += Square<Element>::kSide) {
    for (std::size_t lane = 0; lane < kTileSlots / Group; lane += Square<Element>::kSide) {
      Square<Element> square(keys + feature * key_stride + lane * sizeof(Element), key_stride);
      square.transpose();
      if constexpr (Group == 2) square.transpose_pairs();
      square.store(values + lane * value_stride + feature * sizeof(Element), value_stride);
    }
  }
}

// A key that was not finite has a scale of NaN, which its value must not have.
void repeat_scales(const std::byte* source, std::byte* target) {
  std::array<float, kTileSlots> scales{};
  std::memcpy(scales.data(), source, sizeof scales);
  std::memcpy(target, scales.data(), sizeof scales);
  for (float& scale : scales) scale = std::isnan(scale) ? 0 : scale;
  std::memcpy(target + sizeof scales, scales.data(), sizeof scales);
}

}  // namespace

void TiledCache::expand(const std::byte* tile, std::byte* target) const {
  const std::size_t size = size_of(shape_.dtype);
  const std::size_t key_bytes = size * depth_ * kTileSlots;
  std::memcpy(target, tile, key_bytes);
  std::byte* values = target + key_bytes;
  if (size == 4) return transpose_keys<std::uint32_t>(tile, depth_, values);
  if (group_ == 2 && size == 2) return transpose_keys<std::uint64_t, 2>(tile, depth_, values);
  if (size == 2) return transpose_keys<std::uint16_t>(tile, depth_, values);
  (group_ == 2 ? transpose_keys<std::uint32_t, 2> : transpose_keys<std::uint8_t>)(tile, depth_, values);
  repeat_scales(tile + key_bytes, values + key_bytes);
}

}  // namespace outrider::cpu
