#include "models/weights/tensor_views.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace outrider {
namespace {

// Rows that lie no further apart than this on average are read in one band, with those between them.
constexpr int kWidestGap = 4;

CodedMatrix select_codes(const CodedMatrix& whole, std::vector<int> rows) {
  CodedMatrix view = whole;
  view.outputs = static_cast<int>(rows.size());
  view.read = [whole, rows = std::move(rows)](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    if (count == 0) return;
    const std::span<const int> wanted = std::span(rows).subspan(first, count);
    const auto [low, high] = std::ranges::minmax(wanted);
    const bool together = high - low < kWidestGap * count;
    CodedMatrix::Band band = together ? whole.band(low, high - low + 1) : CodedMatrix::Band{};
    for (const int row : wanted) {
      if (!together) band = whole.band(row, 1);
      const std::ptrdiff_t within = together ? row - low : 0;
      codes = std::copy_n(band.codes.begin() + within * whole.depth, whole.depth, codes);
      grids = std::copy_n(band.grids.begin() + within * whole.groups(), whole.groups(), grids);
    }
  };
  return view;
}

}  // namespace

std::vector<int> consecutive(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<int> joined(std::initializer_list<std::pair<int, int>> runs) {
  std::vector<int> numbers;
  for (const auto& [first, count] : runs) std::ranges::copy(consecutive(first, count), std::back_inserter(numbers));
  return numbers;
}

std::vector<int> ungrouped(int groups, std::initializer_list<int> widths) {
  const int stride = std::reduce(widths.begin(), widths.end());
  std::vector<int> rows;
  for (int first = 0; const int width : widths) {
    for (int group = 0; group < groups; ++group)
      std::ranges::copy(consecutive(group * stride + first, width), std::back_inserter(rows));
    first += width;
  }
  return rows;
}

HostTensor select_rows(const HostTensor& tensor, std::vector<int> rows) {
  HostTensor view = tensor;
  view.shape.at(0) = std::ssize(rows);
  view.read = [read = tensor.read, row_bytes = tensor.bytes() / tensor.shape[0], rows = std::move(rows)](
                  std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      // Rows that follow one another are read at once.
      const std::size_t first = offset / row_bytes;
      std::size_t end = first + 1;
      while (end * row_bytes < offset + target.size() && rows[end] == rows[end - 1] + 1) ++end;
      const std::size_t count = std::min(end * row_bytes - offset, target.size());
      read(rows[first] * row_bytes + offset % row_bytes, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return view;
}

WeightSpec::Part select_outputs(const WeightSpec::Part& part, const std::vector<int>& rows) {
  return {select_rows(part.matrix, rows), part.bias ? std::optional(select_rows(*part.bias, rows)) : std::nullopt,
          part.codes ? std::optional(select_codes(*part.codes, rows)) : std::nullopt};
}

HostTensor transposed_blocks(const HostTensor& matrix, int blocks) {
  const std::int64_t rows = matrix.shape[0] / blocks;
  HostTensor view = matrix;
  view.shape = {blocks * matrix.shape[1], rows};
  view.read = [matrix, rows, block_bytes = matrix.bytes() / blocks](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t count = std::min(block_bytes - offset % block_bytes, target.size());
      const HostTensor block = matrix.rows(static_cast<std::int64_t>(offset / block_bytes) * rows, rows);
      block.transposed().read(offset % block_bytes, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return view;
}

HostTensor every_second(const HostTensor& tensor, int first) {
  HostTensor view = tensor;
  view.shape.back() /= 2;
  view.read = [read = tensor.read, size = size_of(tensor.dtype), first](std::size_t offset,
                                                                        std::span<std::byte> target) {
    const std::size_t skipped = offset % size;
    std::vector<std::byte> pairs((skipped + target.size() + size - 1) / size * 2 * size);
    read(2 * (offset - skipped), pairs);
    for (std::size_t value = 0; value < pairs.size() / (2 * size); ++value) {
      std::copy_n(&pairs[(2 * value + first) * size], size, &pairs[value * size]);
    }
    std::copy_n(pairs.data() + skipped, target.size(), target.data());
  };
  return view;
}

}  // namespace outrider
