#include "base/coded_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include "base/codebook.h"

namespace outrider {
namespace {

using Grid = BlockFormat::Grid;

constexpr float kLargestFloat8 = 448;

// E4M3 is float16 without the top bit of its exponent and the last seven of its mantissa, times 2^8.
float from_float8(std::uint8_t code) {
  return from_float16(static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7f) << 7)) * 256;
}

// To the nearest, ties to even.
std::uint8_t to_float8(float value) {
  const float magnitude = std::min(kLargestFloat8, std::abs(value));
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  // Beside 2^14, a float's last place is E4M3's subnormal step, so the addition does the rounding.
  const std::uint32_t code = magnitude < 0x1p-6F ? std::bit_cast<std::uint32_t>(magnitude + 0x1p14F) & 0xf
                                                 : (bits - (120U << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return static_cast<std::uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

// Where the slots and the groups of a matrix lie in the rows of another.
struct Arrangement {
  struct Slot {
    int source = 0;
    int input = -1;
  };

  std::vector<Slot> slots;
  std::vector<int> source_groups;
};

using Groups = std::vector<std::vector<Arrangement::Slot>>;

// Longer groups would round the inputs too coarsely, and each group costs about as much time as a few bytes do.
int cheapest_group(BlockFormat format, const Groups& groups) {
  constexpr int kGroupCost = 4;
  std::pair<std::size_t, int> best(std::numeric_limits<std::size_t>::max(), 0);
  for (const int size : {16, 32, 64, 96, 128}) {
    if (format.bits % 2 == 1 && size == 16) continue;
    format.group = size;
    std::size_t cost = 0;
    for (const auto& group : groups) cost += (group.size() + size - 1) / size * (format.block_bytes() + kGroupCost);
    best = std::min(best, {cost, size});
  }
  return best.second;
}

Arrangement compact(const Groups& groups, int size) {
  Arrangement arrangement;
  for (int group = 0; group < std::ssize(groups); ++group) {
    arrangement.slots.insert(arrangement.slots.end(), groups[group].begin(), groups[group].end());
    arrangement.source_groups.resize((arrangement.slots.size() + size - 1) / size, group);
    arrangement.slots.resize(arrangement.source_groups.size() * size);
  }
  return arrangement;
}

// The groups of a nested block share its scales, so they can only stay or go together. Slots keep their places.
Arrangement whole_blocks(const Groups& groups, int size) {
  const int together = BlockFormat::kNestedDepth / size;
  Arrangement arrangement;
  for (int first = 0; first < std::ssize(groups); first += together) {
    if (std::ranges::all_of(std::span(groups).subspan(first, together), [](const auto& own) { return own.empty(); }))
      continue;
    const std::ptrdiff_t moved = std::ptrdiff_t{first} * size - std::ssize(arrangement.slots);
    for (int group = first; group < first + together; ++group) {
      for (int i = 0; i < size; ++i) arrangement.slots.push_back({.source = group * size + i});
      for (const Arrangement::Slot& slot : groups[group]) arrangement.slots[slot.source - moved] = slot;
      arrangement.source_groups.push_back(group);
    }
  }
  return arrangement;
}

// `read` gives rows of `width` codes, and a grid for each of the groups.
CodedMatrix rearranged(BlockFormat format, int outputs, int width, const Groups& groups, CodedMatrix::Reader read) {
  if (format.grid != Grid::kNested) format.group = cheapest_group(format, groups);
  Arrangement plan = (format.grid == Grid::kNested ? whole_blocks : compact)(groups, format.group);
  CodedMatrix matrix{.format = format, .outputs = outputs, .depth = static_cast<int>(plan.slots.size())};
  bool is_ascending = true;
  bool is_one_run = true;
  for (int slot = 0; slot < matrix.depth; ++slot) {
    const auto [source, input] = plan.slots[slot];
    matrix.input_order.push_back(input);
    if (input < 0) continue;
    ++matrix.inputs;
    is_ascending = is_ascending && input == slot;
    is_one_run = is_one_run && is_ascending && source == plan.slots.front().source + slot;
  }
  if (is_ascending) matrix.input_order = {};
  const int run = is_one_run ? matrix.inputs : 0;
  matrix.read = [=, plan = std::move(plan), read = std::move(read), source_groups = groups.size()](
                    int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    CodedMatrix::Band band{std::vector<std::uint8_t>(std::size_t{1} * count * width),
                           std::vector<GroupGrid>(count * source_groups)};
    read(first, count, band.codes.data(), band.grids.data());
    for (std::ptrdiff_t row = 0; row < count; ++row) {
      const std::uint8_t* source = &band.codes[row * width];
      codes = std::copy_n(source + plan.slots.front().source, run, codes);
      for (const Arrangement::Slot& slot : std::span(plan.slots).subspan(run)) *codes++ = source[slot.source];
      for (const int group : plan.source_groups) *grids++ = band.grids[row * source_groups + group];
    }
  };
  return matrix;
}

float value_of(std::uint8_t code, const BlockFormat& format, const GroupGrid& grid) {
  if (format.levels.bits > 0) return format.levels.of(code);
  return format.grid == Grid::kFloat8 ? from_float8(code) : static_cast<float>(code - grid.zero);
}

void dequantize_indexed_row(const CodedMatrix& matrix, const std::uint8_t* blocks, float* values) {
  for (int first = 0; first < matrix.depth; first += BlockFormat::kNestedDepth) {
    float own[BlockFormat::kNestedDepth];
    dequantize_indexed_block(matrix.format.codebook, blocks + first, own);
    for (int i = 0; i < BlockFormat::kNestedDepth; ++i) {
      if (const int input = matrix.input_of(first + i); input >= 0) values[input] = own[i];
    }
  }
}

void dequantize_row(const CodedMatrix& matrix, const std::uint8_t* codes, const GroupGrid* grids, float* values) {
  if (matrix.format.is_indexed()) return dequantize_indexed_row(matrix, codes, values);
  for (int group = 0, slot = 0; group < matrix.groups(); ++group) {
    const GroupGrid& grid = grids[group];
    const float scale = matrix.format.scale_of(grid);
    const float offset = grid.offset * static_cast<float>(grid.offset_factor);
    for (const int end = slot + matrix.format.group; slot < end; ++slot) {
      const float code = value_of(codes[slot], matrix.format, grid);
      if (const int input = matrix.input_of(slot); input >= 0) values[input] = scale * code + offset;
    }
  }
}

}  // namespace

bool CodedMatrix::is_arranged_like(const CodedMatrix& other) const {
  return format == other.format && depth == other.depth && input_order == other.input_order;
}

CodedMatrix::Band CodedMatrix::band(int first, int count) const {
  const std::size_t height = count;
  Band band{std::vector<std::uint8_t>(height * depth), std::vector<GroupGrid>(height * groups())};
  read(first, count, band.codes.data(), band.grids.data());
  return band;
}

void CodedMatrix::hold(Band all_rows) {
  read = [held = std::make_shared<const Band>(std::move(all_rows)), width = std::ptrdiff_t{depth},
          grid_width = std::ptrdiff_t{groups()}](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    std::copy_n(held->codes.begin() + first * width, count * width, codes);
    std::copy_n(held->grids.begin() + first * grid_width, count * grid_width, grids);
  };
}

CodedMatrix CodedMatrix::rows(int first, int count) const {
  CodedMatrix part = *this;
  part.outputs = count;
  part.read = [whole = read, first](int row, int height, std::uint8_t* codes, GroupGrid* grids) {
    whole(first + row, height, codes, grids);
  };
  return part;
}

CodedMatrix CodedMatrix::columns(int first, int count) const {
  if (count == inputs) return *this;
  Groups kept(groups());
  for (int slot = 0; slot < depth; ++slot) {
    if (const int input = input_of(slot) - first; input >= 0 && input < count)
      kept[slot / format.group].push_back({slot, input});
  }
  return rearranged(format, outputs, depth, kept, read);
}

HostTensor CodedMatrix::dequantized(std::string name) const {
  return {std::move(name),
          DType::kFloat32,
          {outputs, inputs},
          [matrix = *this](std::size_t offset, std::span<std::byte> target) {
            constexpr std::size_t kRowsAtOnce = 64;
            std::vector<float> values(matrix.inputs);
            const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
            while (!target.empty()) {
              const std::size_t count =
                  std::min((offset % bytes.size() + target.size() - 1) / bytes.size() + 1, kRowsAtOnce);
              const Band band = matrix.band(static_cast<int>(offset / bytes.size()), static_cast<int>(count));
              for (std::size_t row = 0; row < count; ++row) {
                dequantize_row(matrix, &band.codes[row * matrix.depth], &band.grids[row * matrix.groups()],
                               values.data());
                const std::size_t length = std::min(bytes.size() - offset % bytes.size(), target.size());
                std::memcpy(target.data(), &bytes[offset % bytes.size()], length);
                target = target.subspan(length);
                offset += length;
              }
            }
          }};
}

CodedMatrix arrange_codes(BlockFormat format, int outputs, std::span<const int> group_of, int groups,
                          CodedMatrix::Reader read) {
  Groups sorted(groups);
  for (int input = 0; input < std::ssize(group_of); ++input) sorted[group_of[input]].push_back({input, input});
  return rearranged(format, outputs, static_cast<int>(group_of.size()), sorted, std::move(read));
}

CodedMatrix round_to_float8(HostTensor matrix, int group) {
  const auto inputs = static_cast<int>(matrix.shape[1]);
  const int depth = (inputs + group - 1) / group * group;
  CodedMatrix rounded{{8, group, false, Grid::kFloat8}, static_cast<int>(matrix.shape[0]), inputs, depth};
  rounded.read = [=, matrix = std::move(matrix)](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const std::vector<float> values = matrix.rows(first, count).to_floats();
    for (std::ptrdiff_t row = 0; row < count; ++row) {
      for (int start = 0; start < inputs; start += group, codes += group) {
        const std::span own(&values[row * inputs + start], std::min(group, inputs - start));
        float largest = 0;
        // A NaN passes into the scale, since no code would show it.
        for (const float value : own) largest = std::isnan(value) ? value : std::max(largest, std::abs(value));
        const float scale = std::max(largest / kLargestFloat8, std::numeric_limits<float>::min());
        std::uint8_t* end =
            std::ranges::transform(own, codes, [=](float value) { return to_float8(value / scale); }).out;
        std::fill(end, codes + group, 0);
        *grids++ = {.scale = scale};
      }
    }
  };
  return rounded;
}

}  // namespace outrider
