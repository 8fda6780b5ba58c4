#include "checkpoint/gguf/tensor_changes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace outrider::gguf {
namespace {

void change_values(CheckpointTensor& tensor, const std::function<float(float)>& change) {
  std::vector<float> values = tensor.to_floats();
  std::ranges::transform(values, values.begin(), change);
  tensor = HostTensor::from_floats(tensor.name, tensor.shape, values);
}

}  // namespace

void for_each_named(TensorMap& tensors, std::initializer_list<std::string_view> parts,
                    const std::function<void(CheckpointTensor&)>& change) {
  for (auto& [name, tensor] : tensors) {
    const std::string_view whole = name;
    if (std::ranges::any_of(parts, [=](auto part) { return whole.find(part) != std::string_view::npos; }))
      change(tensor);
  }
}

CheckpointTensor selected_rows(CheckpointTensor tensor, std::int64_t count, const StoredPlace& stored_row) {
  if (tensor.codes) {
    CodedMatrix view = *tensor.codes;
    view.outputs = static_cast<int>(count);
    view.read = [=, whole = *tensor.codes](int first, int rows, std::uint8_t* codes, GroupGrid* grids) {
      for (int row = first; row < first + rows; ++row, codes += whole.depth, grids += whole.groups())
        whole.read(static_cast<int>(stored_row(row)), 1, codes, grids);
    };
    return {tensor.name, std::move(view)};
  }
  const std::size_t row_bytes = tensor.bytes() / tensor.shape.front();
  tensor.shape.front() = count;
  tensor.read = [=, read = tensor.read](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t length = std::min(row_bytes - offset % row_bytes, target.size());
      read(stored_row(static_cast<std::int64_t>(offset / row_bytes)) * row_bytes + offset % row_bytes,
           target.first(length));
      target = target.subspan(length);
      offset += length;
    }
  };
  return tensor;
}

CheckpointTensor rows_of(const CheckpointTensor& tensor, std::int64_t first, std::int64_t count) {
  if (first < 0 || count <= 0 || count > tensor.shape.front() - first)
    fail("tensor {} has too few rows; download or copy the GGUF file again", tensor.name);
  if (!tensor.codes) return tensor.rows(first, count);
  return {tensor.name, tensor.codes->rows(static_cast<int>(first), static_cast<int>(count))};
}

void split_rows(TensorMap& tensors, std::string_view stored, std::array<std::string_view, 2> parts, std::int64_t last) {
  TensorMap split;
  std::erase_if(tensors, [&](const auto& entry) {
    const auto& [name, both] = entry;
    if (!name.ends_with(stored)) return false;
    const std::string module = name.substr(0, name.size() - stored.size());
    const std::int64_t first = both.shape.front() - last;
    split.emplace(module + std::string(parts[0]), rows_of(both, 0, first));
    split.emplace(module + std::string(parts[1]), rows_of(both, first, last));
    return true;
  });
  tensors.merge(split);
}

void reorder_rows(CheckpointTensor& tensor, std::int64_t run, const StoredPlace& stored_row) {
  if (tensor.shape.front() % run != 0)
    fail("tensor {} is not a whole number of heads; download or copy the GGUF file again", tensor.name);
  tensor = selected_rows(tensor, tensor.shape.front(), stored_row);
}

void reorder_columns(CheckpointTensor& tensor, const StoredPlace& stored_column) {
  const auto columns = static_cast<int>(tensor.shape.back());
  // Codes stay in their blocks, and the inputs are put in their order.
  if (tensor.codes) {
    CodedMatrix view = *tensor.codes;
    view.input_order.assign(view.depth, -1);
    for (int input = 0; input < columns; ++input) view.input_order[stored_column(input)] = input;
    tensor = {tensor.name, std::move(view)};
    return;
  }
  tensor.read = [=, read = tensor.read, size = size_of(tensor.dtype)](std::size_t offset, std::span<std::byte> target) {
    std::vector<std::byte> stored(columns * size);
    std::vector<std::byte> row(stored.size());
    while (!target.empty()) {
      const std::size_t within = offset % row.size();
      read(offset - within, stored);
      for (int column = 0; column < columns; ++column)
        std::copy_n(&stored[stored_column(column) * size], size, &row[column * size]);
      const std::size_t length = std::min(row.size() - within, target.size());
      std::copy_n(&row[within], length, target.begin());
      target = target.subspan(length);
      offset += length;
    }
  };
}

void separate_halves(TensorMap& tensors, int head_dim) {
  for_each_named(tensors, {".q_proj.", ".k_proj."}, [=](CheckpointTensor& tensor) {
    if (head_dim % 2 != 0)
      fail("tensor {} has heads of an odd width; download or copy the GGUF file again", tensor.name);
    reorder_rows(tensor, head_dim, [=](std::int64_t row) {
      const std::int64_t feature = row % head_dim;
      return row - feature + feature % (head_dim / 2) * 2 + feature / (head_dim / 2);
    });
  });
}

void subtract_one(CheckpointTensor& gains) {
  change_values(gains, [](float gain) { return gain - 1; });
}

void restore_decay(CheckpointTensor& rates) {
  change_values(rates, [](float rate) { return std::log(-rate); });
}

void restore_convolution(CheckpointTensor& weights) { weights.shape.insert(weights.shape.begin() + 1, 1); }

void apply_global_scales(TensorMap& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (!tensor.codes || !name.ends_with(".weight")) continue;
    if (tensor.codes->format != kNvfp4 && tensor.codes->format.grid != BlockFormat::Grid::kFloat8) continue;
    const auto scale = tensors.find(name.substr(0, name.rfind('.')) + ".scale");
    if (scale == tensors.end() || scale->second.elements() != 1) continue;
    CodedMatrix scaled = *tensor.codes;
    scaled.read = [whole = *tensor.codes, global = scale->second.to_floats().front()](
                      int first, int count, std::uint8_t* codes, GroupGrid* grids) {
      whole.read(first, count, codes, grids);
      for (GroupGrid& grid : std::span(grids, std::size_t{1} * count * whole.groups())) grid.scale = global;
    };
    tensor = {name, std::move(scaled)};
    tensors.erase(scale);
  }
}

}  // namespace outrider::gguf
