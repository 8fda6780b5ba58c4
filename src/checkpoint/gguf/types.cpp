#include "checkpoint/gguf/types.h"

#include <algorithm>
#include <utility>

#include "base/codebook.h"
#include "base/error.h"
#include "checkpoint/gguf/decoders.h"

namespace outrider::gguf {
namespace {

using Grid = BlockFormat::Grid;

constexpr BlockFormat nested(int bits, int group, const CodeLevels& levels = {}) {
  return {bits, group, false, Grid::kNested, levels};
}

constexpr TensorType kTypes[] = {
    {0, "F32", 1, 4, DType::kFloat32},
    {1, "F16", 1, 2, DType::kFloat16},
    {30, "BF16", 1, 2, DType::kBFloat16},
    {26, "I32", 1, 4, DType::kInt32},
    {43, "F8_E4M3", 1, 1, DType::kFloat8E4M3, {8, 0, false, Grid::kFloat8}},
    {8, "Q8_0", 32, 34, {}, {8, 32}, decode_q8_0},
    {2, "Q4_0", 32, 18, {}, {4, 32}, decode_q4_0},
    {3, "Q4_1", 32, 20, {}, {4, 32, true, Grid::kHalfFromZero}, decode_q4_1},
    {6, "Q5_0", 32, 22, {}, {5, 32}, decode_q5_0},
    {7, "Q5_1", 32, 24, {}, {5, 32, true, Grid::kHalfFromZero}, decode_q5_1},
    {10, "Q2_K", 256, 84, {}, {2, 16, true, Grid::kNested}, decode_q2_k},
    {11, "Q3_K", 256, 110, {}, nested(3, 16), decode_q3_k},
    {12, "Q4_K", 256, 144, {}, {4, 32, true, Grid::kNested}, decode_q4_k},
    {13, "Q5_K", 256, 176, {}, {5, 32, true, Grid::kNested}, decode_q5_k},
    {14, "Q6_K", 256, 210, {}, nested(6, 16), decode_q6_k},
    {19, "IQ1_S", 256, 50, {}, indexed_format(Codebook::kIq1S), decode_iq1_s},
    {29, "IQ1_M", 256, 56, {}, indexed_format(Codebook::kIq1M), decode_iq1_m},
    {16, "IQ2_XXS", 256, 66, {}, indexed_format(Codebook::kIq2Xxs), decode_iq2_xxs},
    {17, "IQ2_XS", 256, 74, {}, indexed_format(Codebook::kIq2Xs), decode_iq2_xs},
    {22, "IQ2_S", 256, 82, {}, indexed_format(Codebook::kIq2S), decode_iq2_s},
    {18, "IQ3_XXS", 256, 98, {}, indexed_format(Codebook::kIq3Xxs), decode_iq3_xxs},
    {21, "IQ3_S", 256, 110, {}, indexed_format(Codebook::kIq3S), decode_iq3_s},
    {20, "IQ4_NL", 32, 18, {}, {4, 32, false, Grid::kHalf, kIq4Levels}, decode_iq4_nl},
    {23, "IQ4_XS", 256, 136, {}, nested(4, 32, kIq4Levels), decode_iq4_xs},
    {41, "Q1_0", 128, 18, {}, {1, 128, false, Grid::kHalf, kSignLevels}, decode_q1_0},
    {42, "Q2_0", 64, 18, {}, {2, 64}, decode_q2_0},
    {34, "TQ1_0", 256, 54, {}, indexed_format(Codebook::kTq1), decode_tq1_0},
    {35, "TQ2_0", 256, 66, {}, {2, 256}, decode_tq2_0},
    {39, "MXFP4", 32, 17, {}, kMxfp4, decode_mxfp4},
    {40, "NVFP4", 64, 36, {}, kNvfp4, decode_nvfp4},
};

// For the message that refuses them.
constexpr std::pair<std::uint32_t, std::string_view> kOtherTypes[] = {{9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},
                                                                      {25, "I16"}, {27, "I64"},  {28, "F64"}};

}  // namespace

const TensorType* type_named(std::string_view name) {
  const auto* type = std::ranges::find(kTypes, name, &TensorType::name);
  return type != std::end(kTypes) ? type : nullptr;
}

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
