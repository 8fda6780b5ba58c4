#include "checkpoint/gguf/tensor_changes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace outrider::gguf {

void for_each_named(TensorMap& tensors, std::initializer_list<std::string_view> parts,
                    const std::function<void(CheckpointTensor&)>& change) {
  for (auto& [name, tensor] : tensors) {
    const std::string_view whole = name;
    if (std::ranges::any_of(parts, [=](auto part) { return whole.find(part) != std::string_view::npos; }))
      change(tensor);
  }
}

void reorder_rows(CheckpointTensor& tensor, std::int64_t run, std::function<std::int64_t(std::int64_t)> stored_row) {
  if (tensor.shape.front() % run != 0)
    fail("tensor {} is not a whole number of heads; download or copy the GGUF file again", tensor.name);
  if (tensor.codes) {
    CodedMatrix view = *tensor.codes;
    view.read = [=, whole = *tensor.codes](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
      for (int row = first; row < first + count; ++row, codes += whole.depth, grids += whole.groups())
        whole.read(static_cast<int>(stored_row(row)), 1, codes, grids);
    };
    tensor = {tensor.name, std::move(view)};
    return;
  }
  const std::size_t row_bytes = tensor.bytes() / tensor.shape.front();
  tensor.read = [=, read = tensor.read](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t count = std::min(row_bytes - offset % row_bytes, target.size());
      read(stored_row(static_cast<std::int64_t>(offset / row_bytes)) * row_bytes + offset % row_bytes,
           target.first(count));
      target = target.subspan(count);
      offset += count;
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

void change_values(CheckpointTensor& tensor, const std::function<float(float)>& change) {
  std::vector<float> values = tensor.to_floats();
  std::ranges::transform(values, values.begin(), change);
  tensor = HostTensor::from_floats(tensor.name, tensor.shape, values);
}

void apply_global_scales(TensorMap& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (!tensor.codes || tensor.codes->format != kNvfp4) continue;
    const std::string module = name.substr(0, name.rfind('.'));
    if (module + ".input_scale" != name) tensors.erase(module + ".input_scale");
    const auto scale = tensors.find(module + ".scale");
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
