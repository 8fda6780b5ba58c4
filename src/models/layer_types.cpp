#include "models/layer_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace outrider {
namespace {

std::string known_type(const Settings& config, std::string_view key, const std::string& stored,
                       std::initializer_list<std::string_view> known) {
  const std::string_view type = stored == "mamba" ? kLinearAttention : stored == "attention" ? kFullAttention : stored;
  if (std::ranges::count(known, type) == 0)
    fail("\"{}\" in {} has {}; only {} are supported", key, config.origin(), stored, fmt::join(known, ", "));
  return std::string(type);
}

}  // namespace

std::optional<std::string> listed_layer_type(const Settings& config, int layer,
                                             std::initializer_list<std::string_view> known) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) return {};
  if (layer >= std::ssize(types))
    fail("\"layer_types\" in {} has {} entries, but needs one for each layer", config.origin(), types.size());
  return known_type(config, "layer_types", types[layer], known);
}

std::vector<std::string> read_layer_types(const Settings& config, std::initializer_list<std::string_view> known,
                                          std::string_view key) {
  std::vector<std::string> types = config.texts(key);
  if (std::ssize(types) != config.size("num_hidden_layers")) {
    fail("{} has {} {} for a num_hidden_layers of {}; restore the file", config.origin(), types.size(), key,
         config.size("num_hidden_layers"));
  }
  for (std::string& type : types) type = known_type(config, key, type, known);
  if (std::ranges::count(types, kFullAttention) + std::ranges::count(types, kSlidingAttention) == 0) {
    fail(
        "{} has no attention among its {}, as given or as num_hidden_layers, full_attention_interval, full_attn_idxs "
        "or hybrid_override_pattern imply; only hybrid models are supported",
        config.origin(), key);
  }
  return types;
}

Settings default_layer_types(const Settings& config, const std::function<std::string_view(int layer)>& type_of) {
  constexpr int kMostLayers = 4096;
  if (config.has("layer_types")) return {};
  Json types = Json::array();
  for (int layer = 0; layer < std::min(config.size("num_hidden_layers"), kMostLayers); ++layer)
    types.push_back(type_of(layer));
  return {Json{{"layer_types", types}}, ""};
}

}  // namespace outrider
