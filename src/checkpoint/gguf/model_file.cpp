#include "checkpoint/gguf/model_file.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/modules.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/stored_tensor.h"

namespace outrider::gguf {
namespace {

// The converter adds the one that Gemma's norms add to their weights.
HostTensor less_one(const HostTensor& gains) {
  std::vector<float> values = gains.to_floats();
  for (float& value : values) value -= 1;
  return HostTensor::from_floats(gains.name, gains.shape, values);
}

// A view whose row i is the tensor's row `stored_row(i)`.
template <typename Function>
HostTensor reordered(HostTensor tensor, Function stored_row) {
  const std::size_t row_bytes = tensor.bytes() / tensor.shape.front();
  tensor.read = [=, read = tensor.read](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t count = std::min(row_bytes - offset % row_bytes, target.size());
      read(stored_row(offset / row_bytes) * row_bytes + offset % row_bytes, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return tensor;
}

// The converter interleaves the two halves of each of Llama's heads, since llama.cpp's RoPE turns neighbours.
HostTensor with_halves_apart(HostTensor tensor, std::size_t head_dim) {
  return reordered(std::move(tensor), [=](std::size_t row) {
    const std::size_t feature = row % head_dim;
    return row - feature + feature % (head_dim / 2) * 2 + feature / (head_dim / 2);
  });
}

// It also sorts GPT-NeoX's rows into queries, keys and values.
HostTensor with_heads_together(HostTensor tensor, std::size_t head_dim) {
  const std::size_t width = tensor.shape.front() / 3;
  return reordered(std::move(tensor), [=](std::size_t row) {
    const std::size_t run = row / head_dim;
    return run % 3 * width + run / 3 * head_dim + row % head_dim;
  });
}

CodedMatrix decoded(HostTensor blocks, const TensorType& type, int outputs, int inputs) {
  CodedMatrix matrix{type.format, outputs, inputs, inputs};
  matrix.read = [&type, blocks = std::move(blocks)](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const auto row_bytes = static_cast<std::size_t>(blocks.shape.back());
    std::vector<std::uint8_t> bytes(count * row_bytes);
    blocks.read(first * row_bytes, std::as_writable_bytes(std::span(bytes)));
    const int depth = type.block_depth;
    const int groups = depth / type.format.group;
    for (std::size_t at = 0; at < bytes.size(); at += type.block_bytes, codes += depth, grids += groups)
      type.decode(&bytes[at], codes, grids);
  };
  return matrix;
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& first_part) {
  const std::vector<std::string> parts = part_names(first_part);
  for (const std::string& path : parts) {
    if (!is_file(path)) fail("{} is missing; download or copy all {} parts of the model", path, parts.size());
    Header header = read_header(path);
    if (&path == &parts.front()) {
      model_type_ = check_architecture(header);
      metadata_ = header.metadata;
      architecture_ = *metadata_.text("general.architecture");
    }
    const int count = std::max(header.metadata.integer("split.count").value_or(1), 1);
    const int index = header.metadata.integer("split.no").value_or(0);
    if (count != std::ssize(parts) || index != &path - parts.data()) {
      fail("{} is part {} of {}, which its name does not say; restore the names of the model's files", path,
           index + 1LL, count);
    }
    const auto file = std::make_shared<const InputFile>(path);
    for (const TensorEntry& entry : header.tensors) {
      if (!tensors_.try_emplace(entry.name, Located{file, entry}).second)
        file->damaged(fmt::format("it repeats tensor {}", entry.name));
    }
  }
}

CheckpointTensor ModelFile::open(const Located& tensor, const std::string& name) const {
  const auto& [file, entry] = tensor;
  const TensorType& type = *entry.type;
  StoredTensor stored{.name = name,
                      .dtype = type.dtype,
                      .shape = entry.shape,
                      .storage_offset = entry.offset,
                      .storage_bytes = entry.bytes};
  if (type.decode != nullptr) {
    if (entry.shape.size() != 2) file->damaged(fmt::format("tensor {} is quantized but is no matrix", entry.name));
    stored.dtype = DType::kUInt8;
    stored.shape.back() = entry.shape.back() / type.block_depth * type.block_bytes;
  }
  HostTensor contents = open_tensor(file, stored);
  const auto is = [&](const char* module) { return name.find(module) != std::string::npos; };
  const auto require_rows = [&](const Located& located, std::int64_t multiple) {
    if (head_dim() < 2 || head_dim() % 2 != 0 || stored.shape.front() % multiple != 0)
      located.file->damaged(fmt::format("tensor {} is not a whole number of heads", located.entry.name));
  };
  if (architecture_ == "llama" && (is(".q_proj.") || is(".k_proj."))) {
    require_rows(tensor, head_dim());
    contents = with_halves_apart(std::move(contents), head_dim());
  } else if (is(".query_key_value.")) {
    require_rows(tensor, std::int64_t{3} * head_dim());
    contents = with_heads_together(std::move(contents), head_dim());
  }
  // Transformers keeps GPT-2's unquantized matrices as [inputs, outputs].
  if (model_type_ == "gpt2" && is(".c_") && entry.shape.size() == 2 && type.decode == nullptr)
    return contents.transposed();
  if (model_type_.starts_with("gemma") && name.ends_with("norm.weight")) return less_one(contents);
  if (type.decode == nullptr) return contents;
  return {stored.name,
          decoded(std::move(contents), type, static_cast<int>(entry.shape[0]), static_cast<int>(entry.shape[1]))};
}

TensorMap ModelFile::tensors() const {
  const std::int64_t key_rows = std::int64_t{key_heads()} * head_dim();
  TensorMap tensors;
  for (const auto& [own, whole] : tensors_) {
    for (const TensorEntry& entry : take_apart(whole.entry, model_type_, key_rows)) {
      const std::string name = transformers_name(entry.name, model_type_);
      tensors.emplace(name, open({whole.file, entry}, name)).first->second.is_spare = own.starts_with("rope_");
    }
  }
  return tensors;
}

}  // namespace outrider::gguf
