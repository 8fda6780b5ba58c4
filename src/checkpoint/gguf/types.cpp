#include "checkpoint/gguf/types.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace outrider::gguf {
namespace {

using Byte = std::uint8_t;
using Grid = BlockFormat::Grid;

float half_at(const Byte* bytes) { return from_float16(static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8)); }

// `Count` bytes give as many codes from their low halves, and then from their high ones.
template <int Count>
void split_nibbles(const Byte* __restrict bytes, Byte* __restrict codes) {
  for (int i = 0; i < Count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[Count + i] = bytes[i] >> 4;
  }
}

// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, any minimum, any fifth bits, and the nibbles.
template <int Bits, bool HasMinimum>
void decode_narrow(const Byte* block, Byte* codes, GroupGrid* grids) {
  *grids = {half_at(block), HasMinimum ? half_at(block + 2) : 0, HasMinimum ? 0 : 1 << (Bits - 1)};
  block += HasMinimum ? 4 : 2;
  split_nibbles<16>(block + (Bits == 5 ? 4 : 0), codes);
  if constexpr (Bits == 5) {
    for (int i = 0; i < 32; ++i) codes[i] |= (block[i / 8] >> (i % 8) & 1) << 4;
  }
}

void decode_bytes(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  *grids = {.scale = half_at(block), .zero = 128};
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 0x80;
}

// Q4_K and Q5_K: two shared scales, twelve bytes of six-bit factors, any fifth bits, and the nibbles.
template <int Bits>
void decode_nested(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Byte* factors = block + 4;
  for (int i = 0; i < 4; ++i) {
    const auto grid = [=](int of_scale, int of_minimum) {
      return GroupGrid{scale, -minimum, 0, static_cast<std::int8_t>(of_scale), static_cast<std::int8_t>(of_minimum)};
    };
    grids[i] = grid(factors[i] & 63, factors[i + 4] & 63);
    grids[i + 4] = grid((factors[i + 8] & 15) | factors[i] >> 6 << 4, factors[i + 8] >> 4 | factors[i + 4] >> 6 << 4);
  }
  const Byte* fifth_bits = block + 16;
  const Byte* nibbles = fifth_bits + (Bits == 5 ? 32 : 0);
  for (std::ptrdiff_t pair = 0; pair < 4; ++pair) split_nibbles<32>(nibbles + 32 * pair, codes + 64 * pair);
  for (int group = 0; Bits == 5 && group < 8; ++group) {
    for (int i = 0; i < 32; ++i) codes[32 * group + i] |= (fifth_bits[i] >> group & 1) << 4;
  }
}

// Q6_K: the nibbles, the top two bits, a signed factor for each group, and the shared scale.
void decode_six_bits(const Byte* __restrict block, Byte* __restrict codes, GroupGrid* grids) {
  for (std::ptrdiff_t half = 0; half < 2; ++half, codes += 128) {
    split_nibbles<64>(block + 64 * half, codes);
    for (int run = 0; run < 4; ++run) {
      for (int i = 0; i < 32; ++i) codes[32 * run + i] |= (block[128 + 32 * half + i] >> (2 * run) & 3) << 4;
    }
  }
  const float scale = half_at(block + 208);
  for (int group = 0; group < 16; ++group) grids[group] = {scale, 0, 32, static_cast<std::int8_t>(block[192 + group])};
}

constexpr TensorType kTypes[] = {
    {0, "F32", 4, DType::kFloat32},
    {1, "F16", 2, DType::kFloat16},
    {30, "BF16", 2, DType::kBFloat16},
    {8, "Q8_0", 34, {}, {8, 32}, decode_bytes},
    {2, "Q4_0", 18, {}, {4, 32}, decode_narrow<4, false>},
    {3, "Q4_1", 20, {}, {4, 32, true, Grid::kHalfFromZero}, decode_narrow<4, true>},
    {6, "Q5_0", 22, {}, {5, 32}, decode_narrow<5, false>},
    {7, "Q5_1", 24, {}, {5, 32, true, Grid::kHalfFromZero}, decode_narrow<5, true>},
    {12, "Q4_K", 144, {}, {4, 32, true, Grid::kNested}, decode_nested<4>},
    {13, "Q5_K", 176, {}, {5, 32, true, Grid::kNested}, decode_nested<5>},
    {14, "Q6_K", 210, {}, {6, 16, false, Grid::kNested}, decode_six_bits},
};

constexpr std::pair<std::uint32_t, std::string_view> kOtherTypes[] = {
    {9, "Q8_1"},     {10, "Q2_K"},  {11, "Q3_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"},
    {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"},
    {24, "I8"},      {25, "I16"},   {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},
    {34, "TQ1_0"},   {35, "TQ2_0"}, {39, "MXFP4"},  {40, "NVFP4"}};

}  // namespace

const TensorType& find_type(std::uint32_t id, std::string_view tensor, std::string_view file) {
  std::string supported;
  for (const TensorType& type : kTypes) {
    if (type.id == id) return type;
    supported += (supported.empty() ? "" : ", ") + std::string(type.name);
  }
  const auto* other = std::ranges::find_if(kOtherTypes, [=](const auto& entry) { return entry.first == id; });
  fail(
      "tensor {} of {} has the type {}, which is not supported; choose a file such as Q4_K_M, whose types are among {}",
      tensor, file, other != std::end(kOtherTypes) ? std::string(other->second) : fmt::format("number {}", id),
      supported);
}

}  // namespace outrider::gguf
