#include "quantization/packed_checkpoint.h"

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/checkpoint_files.h"
#include "checkpoint/file_names.h"
#include "checkpoint/quantized/packed_words.h"
#include "checkpoint/safetensors.h"

namespace outrider::quantization {
namespace {

constexpr std::string_view kWeight = ".weight";
constexpr const char* kFormat = "pack-quantized";

std::string module_of(const std::string& weight) { return weight.substr(0, weight.size() - kWeight.size()); }

// Transformers renames some families' modules as it loads them, and then looks for the new names among the targets.
// It finds the experts' format only by a pattern.
std::set<std::string> spellings_of(const std::string& module) {
  if (module.find(".experts.") != std::string::npos) return {R"(re:.*\.experts\.\d+\.)"};
  const std::size_t layers = module.find(".layers.");
  if (layers == std::string::npos) return {module};
  const bool is_multimodal = module.find("language_model") < layers;
  return {module, (is_multimodal ? "model.language_model" : "model") + module.substr(layers)};
}

}  // namespace

PackedCheckpoint::PackedCheckpoint(const TensorMap& original) {
  // A family may know them by other names.
  for (const auto& [alias, tensor] : original) tensors_.emplace(tensor.name, tensor);
}

void PackedCheckpoint::replace(const HostTensor& weight, const RoundedMatrix& rounded) {
  const std::int64_t outputs = weight.shape[0];
  const std::int64_t inputs = weight.shape[1];
  const auto add = [&](const char* ending, DType dtype, std::vector<std::int64_t> shape, std::vector<std::byte> bytes) {
    const std::string name = weight.name + ending;
    tensors_[name] = HostTensor::from_bytes(name, dtype, std::move(shape), std::move(bytes));
  };
  // Groups are whole words, so rows need no padding.
  add("_packed", DType::kInt32, {outputs, inputs * rounded.bits / 32},
      quantized::pack_codes(rounded.codes, rounded.bits));
  std::vector<std::byte> scales(rounded.scales.size() * size_of(DType::kFloat16));
  convert(std::as_bytes(std::span(rounded.scales)).data(), DType::kFloat32, scales.data(), DType::kFloat16,
          rounded.scales.size());
  add("_scale", DType::kFloat16, {outputs, inputs / rounded.group}, std::move(scales));
  const auto shape = std::as_bytes(std::span(weight.shape));
  add("_shape", DType::kInt64, {2}, {shape.begin(), shape.end()});
  modules_[{rounded.bits, rounded.group}].merge(spellings_of(module_of(weight.name)));
  tensors_.erase(weight.name);
}

Json PackedCheckpoint::quantization_config() const {
  Json groups = Json::object();
  for (const auto& [format, modules] : modules_) {
    const Json weights{{"type", "int"},       {"num_bits", format.first},    {"symmetric", true},
                       {"strategy", "group"}, {"group_size", format.second}, {"dynamic", false}};
    groups[fmt::format("group_{}", groups.size())] = {{"format", kFormat}, {"weights", weights}, {"targets", modules}};
  }
  // A tied head has no tensor.
  std::set<std::string> ignored{"lm_head"};
  for (const auto& [name, tensor] : tensors_) {
    if (name.ends_with(kWeight) && tensor.shape.size() == 2) ignored.insert(module_of(name));
  }
  return {{"quant_method", "compressed-tensors"},
          {"format", kFormat},
          {"quantization_status", "compressed"},
          {"config_groups", groups},
          {"ignore", ignored}};
}

void PackedCheckpoint::write(const std::filesystem::path& source, const std::filesystem::path& folder) const {
  write_safetensors(folder / "model.safetensors", tensors_);
  NamedFiles files = descriptive_files(source);
  for (const std::string& name : list_files(source)) {
    if (name.ends_with("processor_config.json") || name.ends_with(".py") || name.starts_with("LICENSE"))
      files.emplace(name, source / name);
  }
  for (const auto& [name, path] : files) {
    if (name == "config.json") continue;
    std::filesystem::create_directories((folder / name).parent_path());
    std::filesystem::copy_file(path, folder / name);
  }
  Json config = read_json_file(source / "config.json");
  config["quantization_config"] = quantization_config();
  if (!(std::ofstream(folder / "config.json") << config.dump(2) << '\n' << std::flush))
    fail("cannot write {}", (folder / "config.json").string());
}

}  // namespace outrider::quantization
