#include "checkpoint/file_names.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace outrider {
namespace {

constexpr auto kDescriptiveFiles = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "adapter_config.json", "quantize_config.json", "quant_config.json",
     "hf_quant_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
     "chat_template.jinja", "chat_template.json", "modules.json", "sentence_bert_config.json",
     "config_sentence_transformers.json", "preprocessor_config.json", "processor_config.json"});
// tokenizer.json holds all that these do.
constexpr auto kOlderTokenizerFiles = std::to_array<std::string_view>(
    {"tokenizer.model", "tekken.json", "tiktoken.model", "vocab.json", "merges.txt", "vocab.txt"});

// Each in order of preference.
constexpr auto kModelFiles = std::to_array<std::string_view>({"model.safetensors", "model.safetensors.index.json",
                                                              "pytorch_model.bin", "pytorch_model.bin.index.json",
                                                              "medusa_lm_head.safetensors", "medusa_lm_head.pt"});
constexpr auto kAdapterFiles = std::to_array<std::string_view>({"adapter_model.safetensors", "adapter_model.bin"});
constexpr auto kEmbeddingFiles = std::to_array<std::string_view>({"new_embeddings.safetensors", "new_embeddings.bin"});

bool is_among(std::span<const std::string_view> known, std::string_view name) {
  return std::find(known.begin(), known.end(), name) != known.end();
}

// sentence-transformers keeps each module after the first in a folder such as 2_Dense. Even their weights are small.
bool is_file_of_module(const std::string& name, const FileNames& names) {
  const std::size_t slash = name.find('/');
  if (slash == std::string::npos || !names.contains("modules.json") || !is_module_folder(name)) return false;
  const std::string file = name.substr(slash + 1);
  return file == "config.json" || file == "model.safetensors" ||
         (file == "pytorch_model.bin" && !names.contains(name.substr(0, slash) + "/model.safetensors"));
}

bool has_format(std::string_view name, WeightFormat format) {
  const bool safetensors = name.find(".safetensors") != std::string_view::npos;
  return format == WeightFormat::kAuto || safetensors == (format == WeightFormat::kSafetensors);
}

std::optional<std::string> first_present(std::span<const std::string_view> candidates, const FileNames& names,
                                         WeightFormat format) {
  for (const std::string_view name : candidates) {
    if (names.contains(name) && has_format(name, format)) return std::string(name);
  }
  return std::nullopt;
}

// Such as model-00001-of-00002.safetensors.
bool is_one_of_several(const std::string& name) {
  return name.find("-of-0") != std::string::npos && name.find("-of-00001.") == std::string::npos;
}

std::vector<std::string> other_safetensors(const FileNames& names) {
  std::vector<std::string> found;
  std::copy_if(names.begin(), names.end(), std::back_inserter(found), [](const std::string& name) {
    // macOS leaves a "._" twin beside each file that it copies.
    return name.ends_with(".safetensors") && name.find('/') == std::string::npos && !name.starts_with('.') &&
           !is_among(kAdapterFiles, name) && !is_among(kEmbeddingFiles, name);
  });
  return found;
}

}  // namespace

bool is_contained_path(std::string_view name) {
  const std::filesystem::path path(name);
  return !name.empty() && path.is_relative() &&
         std::none_of(name.begin(), name.end(), [](unsigned char byte) { return byte < ' ' || byte == '\\'; }) &&
         std::none_of(path.begin(), path.end(),
                      [](const auto& part) { return part.empty() || part == "." || part == ".."; });
}

bool is_module_folder(std::string_view name) {
  return name.size() > 2 && name[0] > '0' && name[0] <= '9' && name[1] == '_';
}

FileNames list_files(const std::filesystem::path& folder) {
  FileNames names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.is_regular_file(ignored)) names.insert(entry.path().filename().string());
  }
  return names;
}

FileNames choose_descriptive_files(const FileNames& names) {
  FileNames chosen;
  for (const std::string& name : names) {
    if (is_among(kDescriptiveFiles, name) || is_file_of_module(name, names) ||
        (is_among(kOlderTokenizerFiles, name) && !names.contains("tokenizer.json")) ||
        (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"))) {
      chosen.insert(name);
    }
  }
  return chosen;
}

std::optional<std::string> choose_weight_file(const FileNames& names, WeightFormat format, WeightRole role) {
  if (role == WeightRole::kAdapter) return first_present(kAdapterFiles, names, format);
  if (auto usual = first_present(kModelFiles, names, format)) return usual;
  const std::vector<std::string> others = other_safetensors(names);
  if (others.size() == 1 && has_format(others[0], format) && !is_one_of_several(others[0])) return others[0];
  return std::nullopt;
}

void fail_without_weights(std::string_view place, const FileNames& names, WeightFormat format, WeightRole role) {
  if (const auto other = choose_weight_file(names, WeightFormat::kAuto, role)) {
    fail("{} has no {} weights, but it has {}; use --load-format auto", place,
         format == WeightFormat::kSafetensors ? "safetensors" : "PyTorch", *other);
  }
  if (role == WeightRole::kAdapter) {
    fail("{} has no adapter_model.safetensors or adapter_model.bin; name an adapter that PEFT saved", place);
  }
  if (choose_weight_file(names, WeightFormat::kAuto, WeightRole::kAdapter)) {
    fail("{} holds a LoRA adapter, not a whole model; name the base model that it was trained on", place);
  }
  if (const std::vector<std::string> others = other_safetensors(names); !others.empty()) {
    fail("{} has {} but no model.safetensors.index.json to say which files make up the model; add the index", place,
         others.front());
  }
  if (std::any_of(names.begin(), names.end(), [](const std::string& name) { return name.ends_with(".gguf"); })) {
    fail("{} has GGUF files, but none that begins a model; add the missing parts, or name another model", place);
  }
  fail("{} has no weights (model.safetensors, pytorch_model.bin or an index of shards); add them or name another model",
       place);
}

std::optional<std::string> choose_embedding_file(const FileNames& names) {
  return first_present(kEmbeddingFiles, names, WeightFormat::kAuto);
}

bool looks_like_weights(std::string_view name) {
  constexpr std::array kEndings{".safetensors", ".bin", ".pt", ".pth", ".gguf"};
  return std::ranges::any_of(kEndings, [&](const char* end) { return name.ends_with(end); });
}

bool is_shard_index(std::string_view name) { return name.ends_with(".index.json"); }

std::map<std::string, std::set<std::string>> read_shard_index(const std::filesystem::path& path) {
  const Json index = read_json_file(path);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    fail("{} has no weight_map to list the shards; download or copy it again", path.string());
  }
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [tensor, shard] : weight_map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !is_contained_path(shard.get_ref<const std::string&>())) {
      fail("{} places tensor {} in {}, which is not a file inside the model's folder; correct the index", path.string(),
           tensor, shard.dump());
    }
    shards[shard.get<std::string>()].insert(tensor);
  }
  return shards;
}

}  // namespace outrider
