#include "checkpoint/gguf/model_file.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/stored_tensor.h"

namespace outrider::gguf {
namespace {

struct Architecture {
  std::string_view name;
  bool has_experts;
  std::string_view model_type;
};

// Mistral's models are stored as llama.
constexpr Architecture kArchitectures[] = {{"llama", false, "llama"},        {"llama", true, "mixtral"},
                                           {"qwen2", false, "qwen2"},        {"qwen3", false, "qwen3"},
                                           {"qwen3moe", true, "qwen3_moe"},  {"gemma2", false, "gemma2"},
                                           {"gemma3", false, "gemma3_text"}, {"phi3", false, "phi3"}};

struct Renaming {
  std::string_view own;
  std::string_view theirs;  // With # for an expert's number.
  std::string_view family;  // How the model types that it is for begin.
};

// The first that fits is used.
constexpr Renaming kModules[] = {{"token_embd", "model.embed_tokens"},
                                 {"output_norm", "model.norm"},
                                 {"output", "lm_head"},
                                 {"attn_norm", "input_layernorm"},
                                 {"attn_q", "self_attn.q_proj"},
                                 {"attn_k", "self_attn.k_proj"},
                                 {"attn_v", "self_attn.v_proj"},
                                 {"attn_qkv", "self_attn.qkv_proj"},
                                 {"attn_output", "self_attn.o_proj"},
                                 {"attn_q_norm", "self_attn.q_norm"},
                                 {"attn_k_norm", "self_attn.k_norm"},
                                 {"post_attention_norm", "post_attention_layernorm"},
                                 {"ffn_norm", "pre_feedforward_layernorm", "gemma"},
                                 {"ffn_norm", "post_attention_layernorm"},
                                 {"post_ffw_norm", "post_feedforward_layernorm"},
                                 {"ffn_gate", "mlp.gate_proj"},
                                 {"ffn_up", "mlp.gate_up_proj", "phi3"},
                                 {"ffn_up", "mlp.up_proj"},
                                 {"ffn_down", "mlp.down_proj"},
                                 {"ffn_gate_inp", "block_sparse_moe.gate", "mixtral"},
                                 {"ffn_gate_exps", "block_sparse_moe.experts.#.w1", "mixtral"},
                                 {"ffn_up_exps", "block_sparse_moe.experts.#.w3", "mixtral"},
                                 {"ffn_down_exps", "block_sparse_moe.experts.#.w2", "mixtral"},
                                 {"ffn_gate_inp", "mlp.gate"},
                                 {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
                                 {"ffn_up_exps", "mlp.experts.#.up_proj"},
                                 {"ffn_down_exps", "mlp.experts.#.down_proj"}};

// blk.7.attn_q.weight becomes model.layers.7.self_attn.q_proj.weight.
std::string transformers_name(const std::string& name, std::string_view model_type) {
  constexpr std::string_view kLayer = "blk.";
  const std::size_t start = name.starts_with(kLayer) ? name.find('.', kLayer.size()) + 1 : 0;
  const std::size_t end = name.find('.', start);
  for (const auto& [own, theirs, family] : kModules) {
    if (end == std::string::npos || name.compare(start, end - start, own) != 0 || !model_type.starts_with(family))
      continue;
    const std::string layer = start == 0 ? "" : "model.layers." + name.substr(kLayer.size(), start - kLayer.size());
    return layer + std::string(theirs) + name.substr(end);
  }
  return name;
}

// The converter adds the one that Gemma's norms add to their weights.
HostTensor less_one(const HostTensor& gains) {
  std::vector<float> values = gains.to_floats();
  for (float& value : values) value -= 1;
  return HostTensor::from_floats(gains.name, gains.shape, values);
}

// llama.cpp's converter interleaves the two halves of each head's rows, since its RoPE turns neighbours.
HostTensor with_halves_apart(HostTensor tensor, std::size_t head_dim) {
  const std::size_t row_bytes = tensor.bytes() / tensor.shape.front();
  tensor.identity += fmt::format(" halves of {}", head_dim);
  tensor.read = [=, read = tensor.read](std::size_t offset, std::span<std::byte> target) {
    while (!target.empty()) {
      const std::size_t row = offset / row_bytes;
      const std::size_t feature = row % head_dim;
      const std::size_t stored = row - feature + feature % (head_dim / 2) * 2 + feature / (head_dim / 2);
      const std::size_t count = std::min(row_bytes - offset % row_bytes, target.size());
      read(stored * row_bytes + offset % row_bytes, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return tensor;
}

CodedMatrix decoded(HostTensor blocks, const TensorType& type, int outputs, int inputs) {
  CodedMatrix matrix{type.format, outputs, inputs, inputs};
  matrix.read = [&type, blocks = std::move(blocks)](int first, int count, std::uint8_t* codes, GroupGrid* grids) {
    const auto row_bytes = static_cast<std::size_t>(blocks.shape.back());
    std::vector<std::uint8_t> bytes(count * row_bytes);
    blocks.read(first * row_bytes, std::as_writable_bytes(std::span(bytes)));
    const int depth = type.block_depth();
    const int groups = depth / type.format.group;
    for (std::size_t at = 0; at < bytes.size(); at += type.block_bytes, codes += depth, grids += groups)
      type.decode(&bytes[at], codes, grids);
  };
  return matrix;
}

}  // namespace

std::string_view check_architecture(const Header& header) {
  const Settings& metadata = header.metadata;
  if (const std::string kind = metadata.text("general.type").value_or("model"); kind != "model")
    fail("{} is a GGUF file of the kind \"{}\"; name a whole model", metadata.origin(), kind);
  const std::string name = metadata.text("general.architecture").value_or("");
  const bool has_experts = metadata.integer(name + ".expert_count").value_or(0) > 0;
  for (const Architecture& known : kArchitectures) {
    if (known.name == name && known.has_experts == has_experts) return known.model_type;
  }
  fail(
      "the GGUF architecture \"{}\"{} of {} is not supported; choose llama, qwen2, qwen3, qwen3moe, gemma2, gemma3 or "
      "phi3, or a safetensors release",
      name, has_experts ? " with experts" : "", metadata.origin());
}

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
    stored.shape.back() = entry.shape.back() / type.block_depth() * type.block_bytes;
  }
  HostTensor contents = open_tensor(file, stored);
  const auto is = [&](const char* module) { return stored.name.find(module) != std::string::npos; };
  if (architecture_ == "llama" && (is(".q_proj.") || is(".k_proj."))) {
    if (head_dim() < 2 || head_dim() % 2 != 0 || stored.shape.front() % head_dim() != 0)
      file->damaged(fmt::format("tensor {} is not a whole number of heads", entry.name));
    contents = with_halves_apart(std::move(contents), head_dim());
  }
  if (model_type_.starts_with("gemma") && name.ends_with("norm.weight")) return less_one(contents);
  if (type.decode == nullptr) return contents;
  return {stored.name,
          decoded(std::move(contents), type, static_cast<int>(entry.shape[0]), static_cast<int>(entry.shape[1]))};
}

TensorMap ModelFile::tensors() const {
  constexpr std::int64_t kMostExperts = 4096;
  TensorMap tensors;
  for (const auto& [own, located] : tensors_) {
    const std::string name = transformers_name(own, model_type_);
    const std::size_t mark = name.find('#');
    const std::vector<std::int64_t>& shape = located.entry.shape;
    if (mark == std::string::npos || shape.size() != 3 || shape.front() > kMostExperts) {
      tensors.emplace(name, open(located, name)).first->second.is_spare = own.starts_with("rope_");
      continue;
    }
    Located expert = located;
    expert.entry.shape = {shape[1], shape[2]};
    expert.entry.bytes /= shape.front();
    for (int id = 0; id < shape.front(); ++id, expert.entry.offset += expert.entry.bytes) {
      const std::string numbered = std::string(name).replace(mark, 1, std::to_string(id));
      tensors.emplace(numbered, open(expert, numbered));
    }
  }
  return tensors;
}

}  // namespace outrider::gguf
