#include "checkpoint/gguf/model_file.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/modules.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/tensor_changes.h"
#include "checkpoint/stored_tensor.h"

namespace outrider::gguf {
namespace {

Settings keys_under(const Settings& metadata, std::string_view architecture) {
  const std::string prefix = std::string(architecture) + ".";
  Json own = Json::object();
  for (const auto& [key, value] : metadata.json().items()) {
    if (key.starts_with(prefix)) own[key.substr(prefix.size())] = value;
  }
  return {std::move(own), metadata.origin()};
}

// Or -1.
int layer_of(std::string_view tensor) {
  constexpr std::string_view kPrefix = "blk.";
  int layer = -1;
  if (tensor.starts_with(kPrefix))
    std::from_chars(tensor.data() + kPrefix.size(), tensor.data() + tensor.size(), layer);
  return layer;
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

// Its scale is a tensor of its own.
CodedMatrix unscaled_float8(HostTensor bytes, const TensorType& type, int outputs, int inputs) {
  return arrange_codes(type.format, outputs, std::vector<int>(inputs), 1,
                       [inputs, bytes = std::move(bytes)](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
                         const auto width = static_cast<std::size_t>(inputs);
                         bytes.read(first * width, std::as_writable_bytes(std::span(codes, count * width)));
                         std::fill_n(grids, count, GroupGrid{.scale = 1});
                       });
}

// Activations and the cache are scaled as they are computed.
bool is_unused_scale(std::string_view tensor) {
  return tensor.ends_with(".input_scale") || tensor.ends_with(".k_scale") || tensor.ends_with(".v_scale");
}

}  // namespace

ModelFile::ModelFile(const std::filesystem::path& first_part) {
  const std::vector<std::string> parts = part_names(first_part);
  for (const std::string& path : parts) {
    if (!is_file(path)) fail("{} is missing; download or copy all {} parts of the model", path, parts.size());
    Header header = read_header(path);
    if (&path == &parts.front()) {
      architecture_ = &find_architecture(header);
      metadata_ = header.metadata;
      keys_ = keys_under(metadata_, architecture_->name);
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

CheckpointTensor open_entry(const std::shared_ptr<const InputFile>& file, const TensorEntry& entry,
                            const std::string& name) {
  const TensorType& type = *entry.type;
  std::vector<std::int64_t> shape = entry.shape;
  if (shape.size() == 3) shape = {shape[0] * shape[1], shape[2]};
  StoredTensor stored{
      .name = name, .dtype = type.dtype, .shape = shape, .storage_offset = entry.offset, .storage_bytes = entry.bytes};
  if (type.format.bits == 0) return open_tensor(file, stored);
  if (shape.size() != 2 || std::ranges::max(shape) > std::numeric_limits<int>::max() ||
      shape[1] % type.block_depth != 0)
    file->damaged(fmt::format("tensor {} is quantized but is no matrix", entry.name));
  stored.dtype = DType::kUInt8;
  stored.shape[1] = shape[1] / type.block_depth * type.block_bytes;
  const auto read = type.decode != nullptr ? decoded : unscaled_float8;
  return {name, read(open_tensor(file, stored), type, static_cast<int>(shape[0]), static_cast<int>(shape[1]))};
}

TensorMap ModelFile::tensors() const {
  const ModuleNames names(*architecture_);
  const std::int64_t key_rows = std::int64_t{key_heads()} * head_dim();
  const int layer_count = layers();
  const bool has_mtp = architecture_->has_mtp && has_tensor(fmt::format("blk.{}.nextn.eh_proj.weight", layer_count));
  TensorMap tensors;
  for (const auto& [own, whole] : tensors_) {
    const bool predicts = keys_.has("nextn_predict_layers") && layer_of(own) >= layer_count;
    if (is_unused_scale(own) || (predicts && (!has_mtp || layer_of(own) > layer_count))) continue;
    for (const TensorEntry& entry : names.take_apart(whole.entry, key_rows)) {
      const std::string name = names.translate(entry.name);
      tensors.emplace(name, open_entry(whole.file, entry, name)).first->second.is_spare =
          predicts || own.starts_with("rope_");
    }
  }
  apply_global_scales(tensors);
  if (architecture_->restore != nullptr) architecture_->restore(*this, tensors);
  return tensors;
}

}  // namespace outrider::gguf
