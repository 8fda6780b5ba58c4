// bitsandbytes' NF4 and FP4. A matrix is flattened and cut into blocks, whose codes index a table of numbers from -1
// to 1 that the block's largest magnitude multiplies.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/rounding.h"
#include "checkpoint/quantized/module.h"

namespace outrider::quantized {
namespace {

constexpr std::int64_t kLongestState = 1 << 12;
constexpr int kShortestGroup = 16;
// Of the table, which so is 60 times finer than the bfloat16 that the library rounds its largest weights to.
constexpr float kLevelUnit = 0x1p-14F;

// JSON, in a tensor of bytes.
Settings read_state(Module& module, std::string_view suffix) {
  const HostTensor state = module.take(suffix);
  if (state.dtype != DType::kUInt8 || state.elements() > kLongestState) module.refuse(state, "is no quant_state");
  std::string text(state.bytes(), ' ');
  state.read(0, std::as_writable_bytes(std::span(text)));
  return Settings::parse(text, state.name);
}

HostTensor take_vector(Module& module, std::string_view suffix, std::int64_t size, bool of_bytes = false) {
  HostTensor vector = module.take(suffix);
  module.require_shape(vector, {size});
  if (of_bytes ? vector.dtype != DType::kUInt8 : !is_plain_float(vector.dtype))
    module.refuse(vector, "has another type than bitsandbytes writes");
  return vector;
}

CodeLevels read_levels(Module& module) {
  CodeLevels levels{16, kLevelUnit};
  const HostTensor table = take_vector(module, "weight.quant_map", std::ssize(levels.values));
  std::ranges::transform(table.to_floats(), levels.values, [&](float level) {
    if (!(std::abs(level) <= 1)) module.refuse(table, "has a value beyond 1");
    return static_cast<std::int16_t>(std::lround(level / kLevelUnit));
  });
  return levels;
}

// With double quantization these are bytes, which are coded as the weights are, less their mean.
class BlockScales {
 public:
  BlockScales(Module& module, const Settings& state, std::int64_t blocks)
      : run_(state.has("nested_blocksize") ? state.size("nested_blocksize") : 0),
        stored_(take_vector(module, "weight.absmax", blocks, run_ > 0)) {
    if (run_ == 0) return;
    mean_ = static_cast<float>(state.number("nested_offset").value_or(0));
    table_ = take_vector(module, "weight.nested_quant_map", 256).to_floats();
    run_scales_ = take_vector(module, "weight.nested_absmax", divide_up(blocks, run_));
  }

  std::vector<float> read(std::int64_t first, std::int64_t count) const {
    if (run_ == 0) return stored_.rows(first, count).to_floats();
    const std::int64_t top = first / run_;
    const std::vector<float> runs = run_scales_.rows(top, divide_up(first + count, run_) - top).to_floats();
    std::vector<float> scales;
    for (const std::int64_t code : stored_.rows(first, count).to_integers())
      scales.push_back(table_[code] * runs[first++ / run_ - top] + mean_);
    return scales;
  }

 private:
  std::int64_t run_;
  HostTensor stored_;
  float mean_ = 0;
  std::vector<float> table_;
  HostTensor run_scales_;
};

}  // namespace

CodedMatrix read_bitsandbytes(Module& module, std::string_view state_suffix) {
  const Settings state = read_state(module, state_suffix);
  // Its type is only a container's.
  const HostTensor pairs = module.take("weight");
  const std::vector<int> shape = state.integers("shape");
  if (shape.size() != 2 || std::ranges::min(shape) < 1 || std::ranges::max(shape) > kLongestSide ||
      std::int64_t{shape[0]} * shape[1] != static_cast<std::int64_t>(2 * pairs.bytes()))
    module.refuse(pairs, "does not hold the matrix that its quant_state describes");
  const std::int64_t inputs = shape[1];
  const std::int64_t block = state.size("blocksize");
  // A block may run on into the next row.
  const std::int64_t group = std::gcd(inputs, block);
  if (group % kShortestGroup != 0) module.refuse(pairs, "has rows or a blocksize that are no multiple of 16");
  const BlockScales scales(module, state, divide_up(shape[0] * inputs, block));

  const auto read = [=](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::int64_t begin = first * inputs;
    const std::int64_t end = begin + count * inputs;
    std::vector<std::uint8_t> bytes((end - begin) / 2);
    pairs.read(begin / 2, std::as_writable_bytes(std::span(bytes)));
    for (const std::uint8_t pair : bytes) {
      *codes++ = pair >> 4;
      *codes++ = pair & 0xf;
    }
    const std::vector<float> own = scales.read(begin / block, divide_up(end, block) - begin / block);
    for (std::int64_t at = begin; at < end; at += group) *grids++ = {.scale = own[at / block - begin / block]};
  };
  std::vector<int> group_of(inputs);
  for (int input = 0; input < inputs; ++input) group_of[input] = static_cast<int>(input / group);
  return arrange_codes({4, 0, false, BlockFormat::Grid::kSingle, read_levels(module)}, shape[0], group_of,
                       static_cast<int>(inputs / group), read);
}

}  // namespace outrider::quantized
