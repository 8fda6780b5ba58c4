#include "amx_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace outrider::amx_model {
namespace {

// Palette 1.
constexpr int kTiles = 8;
constexpr int kMostRows = 16;
constexpr int kMostBytes = 64;
constexpr int kWords = kMostBytes / 4;

using Config = std::array<std::uint8_t, 64>;

struct Tile {
  int rows = 0;
  int bytes = 0;
  std::uint32_t words[kMostRows][kWords] = {};
};

struct State {
  Config config{};
  Tile tiles[kTiles];
};

thread_local State state;

void require(bool holds, const char* fault) {
  if (!holds) throw std::runtime_error(fault);
}

Tile& valid(int tile) {
  require(tile >= 0 && tile < kTiles && state.tiles[tile].rows > 0, "#UD: a tile is not configured");
  return state.tiles[tile];
}

Tile& in_words(int tile) {
  require(valid(tile).bytes % 4 == 0, "#UD: a tile's rows are not whole words");
  return state.tiles[tile];
}

struct Operands {
  Tile& sums;
  const Tile& left;
  const Tile& right;
};

Operands operands(int target, int left, int right) {
  require(target != left && target != right && left != right, "#UD: a product names a tile twice");
  const Operands tiles{in_words(target), in_words(left), in_words(right)};
  require(tiles.sums.rows == tiles.left.rows && tiles.sums.bytes == tiles.right.bytes &&
              tiles.left.bytes == 4 * tiles.right.rows,
          "#UD: the shapes of a product do not match");
  ++counts().products;
  return tiles;
}

template <typename RightByte>
void multiply_bytes(const Operands& tiles) {
  const auto& [sums, left, right] = tiles;
  for (int m = 0; m < sums.rows; ++m) {
    for (int k = 0; k < right.rows; ++k) {
      for (int shift = 0; shift < 32; shift += 8) {
        const auto factor = static_cast<std::int8_t>(left.words[m][k] >> shift);
        for (int n = 0; n < kWords; ++n)
          sums.words[m][n] += factor * static_cast<RightByte>(right.words[k][n] >> shift);
      }
    }
  }
}

// Subnormal inputs and results are zeros, whatever MXCSR says.
float flushed(std::uint32_t bits) { return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits); }
float flushed(float value) { return flushed(std::bit_cast<std::uint32_t>(value)); }

// The product is exact in a double, which is also wide enough that rounding the sum twice does no harm.
float fused(float a, float b, float sum) { return flushed(static_cast<float>(double{a} * b + sum)); }

}  // namespace

void ldtilecfg(const void* config) {
  State next;
  std::memcpy(next.config.data(), config, next.config.size());
  const Config& bytes = next.config;
  const auto are_zero = [&](int begin, int end) {
    return std::count(&bytes[begin], bytes.data() + end, 0) == end - begin;
  };
  require(bytes[0] == 1, "only palette 1 is modelled");
  require(bytes[1] == 0, "a restart in the midst of a tile is not modelled");
  require(are_zero(2, 16) && are_zero(16 + 2 * kTiles, 48) && are_zero(48 + kTiles, 64), "#GP: reserved bytes are set");
  for (int index = 0; Tile & tile : next.tiles) {
    tile.bytes = bytes[16 + 2 * index] | bytes[17 + 2 * index] << 8;
    tile.rows = bytes[48 + index++];
    require(tile.bytes <= kMostBytes && tile.rows <= kMostRows, "#GP: a tile is too large");
    require((tile.bytes == 0) == (tile.rows == 0), "#GP: a tile has only rows or only columns");
  }
  state = next;
  ++counts().configurations;
}

void sttilecfg(void* config) { std::memcpy(config, state.config.data(), state.config.size()); }

void tilezero(int tile) { std::memset(valid(tile).words, 0, sizeof(Tile::words)); }

void tileloadd(int tile, const void* first, std::ptrdiff_t stride) {
  Tile& target = in_words(tile);
  tilezero(tile);
  for (int row = 0; row < target.rows; ++row)
    std::memcpy(target.words[row], static_cast<const std::byte*>(first) + row * stride, target.bytes);
}

void tilestored(int tile, void* first, std::ptrdiff_t stride) {
  const Tile& source = in_words(tile);
  for (int row = 0; row < source.rows; ++row)
    std::memcpy(static_cast<std::byte*>(first) + row * stride, source.words[row], source.bytes);
}

void tdpbssd(int target, int left, int right) { multiply_bytes<std::int8_t>(operands(target, left, right)); }
void tdpbsud(int target, int left, int right) { multiply_bytes<std::uint8_t>(operands(target, left, right)); }

// As the Software Developer's Manual has it. The Intrinsics Guide shows one running sum instead.
void tdpbf16ps(int target, int left, int right) {
  const auto& [sums, a, b] = operands(target, left, right);
  for (int m = 0; m < sums.rows; ++m) {
    float even[kWords] = {};
    float odd[kWords] = {};
    for (int k = 0; k < b.rows; ++k) {
      for (int n = 0; n < kWords; ++n) {
        even[n] = fused(flushed(a.words[m][k] << 16), flushed(b.words[k][n] << 16), even[n]);
        odd[n] = fused(flushed(a.words[m][k] & 0xffff0000), flushed(b.words[k][n] & 0xffff0000), odd[n]);
      }
    }
    for (int n = 0; n < sums.bytes / 4; ++n)
      sums.words[m][n] = std::bit_cast<std::uint32_t>(flushed(flushed(sums.words[m][n]) + flushed(even[n] + odd[n])));
  }
}

Counts& counts() {
  thread_local Counts executed;
  return executed;
}

}  // namespace outrider::amx_model
