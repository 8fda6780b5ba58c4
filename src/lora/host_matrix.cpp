#include "lora/host_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

constexpr std::int64_t kBandValues = 1 << 18;

float rounded_to(DType type, float value) {
  if (type == DType::kBFloat16) return from_bfloat16(to_bfloat16(value));
  return type == DType::kFloat16 ? from_float16(to_float16(value)) : value;
}

// Fills whole rows, from row `first`.
using RowMaker = std::function<void(std::int64_t first, std::span<float> values)>;

HostTensor computed_matrix(const std::string& name, std::int64_t rows, std::int64_t width, RowMaker make) {
  const std::size_t row_bytes = width * sizeof(float);
  return {name,
          DType::kFloat32,
          {rows, width},
          [=, make = std::move(make)](std::size_t offset, std::span<std::byte> target) {
            if (target.empty()) return;
            const std::size_t first = offset / row_bytes;
            std::vector<float> values(((offset + target.size() + row_bytes - 1) / row_bytes - first) * width);
            make(static_cast<std::int64_t>(first), values);
            std::memcpy(target.data(), reinterpret_cast<const std::byte*>(values.data()) + offset % row_bytes,
                        target.size());
          }};
}

}  // namespace

std::vector<float> finite_floats(const HostTensor& tensor) {
  std::vector<float> values = tensor.to_floats();
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("tensor {} holds values that are not finite; its training diverged", tensor.name);
  }
  return values;
}

std::vector<float> scaled(const HostTensor& tensor, float factor, std::size_t size) {
  std::vector<float> values = finite_floats(tensor);
  for (float& value : values) value *= factor;
  values.resize(size);
  return values;
}

HostTensor stacked(std::vector<HostTensor> matrices, std::int64_t rows) {
  const HostTensor model = matrices.front();
  if (matrices.size() == 1 && rows <= model.shape[0]) return model.rows(0, rows);
  const std::int64_t width = model.shape[1];
  return computed_matrix(
      model.name, rows, width, [width, matrices = std::move(matrices)](std::int64_t first, std::span<float> values) {
        std::int64_t start = 0;
        for (const HostTensor& matrix : matrices) {
          const std::int64_t from = std::max(first, start);
          const std::int64_t to = std::min(first + std::ssize(values) / width, start + matrix.shape[0]);
          if (from < to)
            std::ranges::copy(finite_floats(matrix.rows(from - start, to - from)), &values[(from - first) * width]);
          start += matrix.shape[0];
        }
      });
}

HostTensor with_rows(HostTensor matrix, std::vector<int> tokens, const HostTensor& rows) {
  const std::int64_t count = matrix.shape[0];
  const std::int64_t width = matrix.shape[1];
  return computed_matrix(rows.name, count, width,
                         [width, matrix = std::move(matrix), tokens = std::move(tokens), own = finite_floats(rows)](
                             std::int64_t first, std::span<float> values) {
                           const std::int64_t end = first + std::ssize(values) / width;
                           std::ranges::copy(matrix.rows(first, end - first).to_floats(), values.begin());
                           for (std::size_t i = 0; i < tokens.size(); ++i) {
                             if (tokens[i] >= first && tokens[i] < end)
                               std::copy_n(&own[i * width], width, &values[(tokens[i] - first) * width]);
                           }
                         });
}

void for_each_band(const HostTensor& matrix, const std::function<void(std::int64_t, std::span<float>)>& visit) {
  const std::int64_t band = std::max<std::int64_t>(kBandValues / matrix.shape[1], 1);
  for (std::int64_t first = 0; first < matrix.shape[0]; first += band) {
    std::vector<float> values = finite_floats(matrix.rows(first, std::min(band, matrix.shape[0] - first)));
    visit(first, values);
  }
}

std::vector<RowRange> differing_rows(const HostTensor& changed, const HostTensor& original) {
  const std::int64_t width = changed.shape[1];
  const auto same = [&](float now, float before) { return now == before || now == rounded_to(changed.dtype, before); };
  std::vector<RowRange> ranges;
  for_each_band(changed, [&](std::int64_t first, std::span<float> values) {
    const std::vector<float> before = original.rows(first, std::ssize(values) / width).to_floats();
    for (std::int64_t at = 0; at < std::ssize(values); at += width) {
      if (std::equal(&values[at], &values[at] + width, &before[at], same)) continue;
      const auto row = static_cast<int>(first + at / width);
      if (ranges.empty() || ranges.back().first + ranges.back().count != row) ranges.push_back({row, 0});
      ++ranges.back().count;
    }
  });
  return ranges;
}

}  // namespace outrider
