#include "checkpoint/quantized/column_reader.h"

#include <algorithm>
#include <utility>

namespace outrider {
namespace {

constexpr std::int64_t kBandColumns = 256;
constexpr std::size_t kMostBands = 24;

HostTensor read_columns(const HostTensor& matrix, std::int64_t first, std::int64_t width) {
  const std::size_t size = size_of(matrix.dtype);
  std::vector<std::byte> bytes(matrix.shape[0] * width * size);
  for (std::int64_t row = 0; row < matrix.shape[0]; ++row)
    matrix.read((row * matrix.shape[1] + first) * size, std::span(bytes).subspan(row * width * size, width * size));
  return HostTensor::from_bytes(matrix.name, matrix.dtype, {matrix.shape[0], width}, std::move(bytes)).transposed();
}

}  // namespace

void ColumnReader::read(const HostTensor& matrix, std::int64_t first, std::int64_t count, std::byte* target) {
  const std::size_t column_bytes = matrix.shape[0] * size_of(matrix.dtype);
  for (const std::int64_t end = first + count; first < end;) {
    const std::int64_t start = first / kBandColumns * kBandColumns;
    const std::int64_t band_end = std::min(start + kBandColumns, matrix.shape[1]);
    const std::int64_t taken = std::min(end, band_end) - first;
    band(matrix, start, band_end - start, end >= band_end)
        ->read((first - start) * column_bytes, {target, taken * column_bytes});
    target += taken * column_bytes;
    first += taken;
  }
}

std::shared_ptr<const HostTensor> ColumnReader::band(const HostTensor& matrix, std::int64_t first, std::int64_t width,
                                                     bool is_last_use) {
  const std::scoped_lock lock(mutex_);
  auto found =
      std::ranges::find_if(bands_, [&](const Band& band) { return band.first == first && band.name == matrix.name; });
  if (found == bands_.end()) {
    if (bands_.size() == kMostBands) bands_.pop_back();
    found = bands_.insert(bands_.begin(),
                          {matrix.name, first, std::make_shared<const HostTensor>(read_columns(matrix, first, width))});
  }
  std::shared_ptr<const HostTensor> columns = found->columns;
  if (is_last_use) bands_.erase(found);
  return columns;
}

}  // namespace outrider
