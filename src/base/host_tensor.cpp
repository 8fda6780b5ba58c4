#include "base/host_tensor.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>

#include "base/error.h"

namespace outrider {
namespace {

std::vector<std::byte> read_all(const HostTensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes());
  tensor.read(0, bytes);
  return bytes;
}

template <typename Element>
void transpose(const std::byte* source, std::byte* target, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kBand = 16;  // Rows read together, so that each write fills part of a cache line.
  for (std::int64_t band = 0; band < rows; band += kBand) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = band; row < std::min(band + kBand, rows); ++row) {
        std::memcpy(target + (column * rows + row) * sizeof(Element),
                    source + (row * columns + column) * sizeof(Element), sizeof(Element));
      }
    }
  }
}

template <typename Integer>
std::vector<std::int64_t> read_integers(const HostTensor& tensor) {
  std::vector<Integer> values(tensor.elements());
  tensor.read(0, std::as_writable_bytes(std::span(values)));
  return {values.begin(), values.end()};
}

}  // namespace

std::int64_t HostTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

std::vector<float> HostTensor::to_floats() const {
  if (!is_plain_float(dtype)) fail("tensor {} holds {} values where floats are expected", name, name_of(dtype));
  std::vector<float> values(elements());
  convert(read_all(*this).data(), dtype, reinterpret_cast<std::byte*>(values.data()), DType::kFloat32, values.size());
  return values;
}

std::vector<std::int64_t> HostTensor::to_integers() const {
  if (dtype == DType::kInt64) return read_integers<std::int64_t>(*this);
  if (dtype == DType::kInt32) return read_integers<std::int32_t>(*this);
  if (dtype == DType::kBool || dtype == DType::kUInt8) return read_integers<std::uint8_t>(*this);
  fail("tensor {} holds {} values where integers are expected", name, name_of(dtype));
}

HostTensor HostTensor::transposed() const {
  const std::vector<std::byte> source = read_all(*this);
  std::vector<std::byte> target(source.size());
  const std::size_t size = size_of(dtype);
  const auto function = size == 1   ? transpose<std::uint8_t>
                        : size == 2 ? transpose<std::uint16_t>
                        : size == 4 ? transpose<std::uint32_t>
                                    : transpose<std::uint64_t>;
  function(source.data(), target.data(), shape.at(0), shape.at(1));
  HostTensor result = from_bytes(name, dtype, {shape[1], shape[0]}, std::move(target));
  result.is_stored = is_stored;
  return result;
}

HostTensor HostTensor::rows(std::int64_t first, std::int64_t count) const {
  HostTensor part = *this;
  part.shape.at(0) = count;
  const std::size_t skipped = first == 0 ? 0 : bytes() / shape[0] * first;
  part.read = [whole = read, skipped](std::size_t offset, std::span<std::byte> target) {
    whole(skipped + offset, target);
  };
  return part;
}

HostTensor HostTensor::from_bytes(std::string name, DType dtype, std::vector<std::int64_t> shape,
                                  std::vector<std::byte> bytes) {
  auto held = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {std::move(name), dtype, std::move(shape), [held](std::size_t offset, std::span<std::byte> target) {
            std::copy_n(held->data() + offset, target.size(), target.data());
          }};
}

HostTensor HostTensor::from_floats(std::string name, std::vector<std::int64_t> shape, std::span<const float> values) {
  const auto bytes = std::as_bytes(values);
  return from_bytes(std::move(name), DType::kFloat32, std::move(shape), {bytes.begin(), bytes.end()});
}

std::string describe_shape(std::span<const std::int64_t> shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

HostTensor entry_of(const HostTensor& tensor, int index) {
  HostTensor entry = tensor.rows(index, 1);
  entry.shape.erase(entry.shape.begin());
  return entry;
}

}  // namespace outrider
