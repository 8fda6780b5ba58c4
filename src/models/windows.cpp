#include "models/windows.h"

#include <optional>
#include <string>

#include "base/error.h"
#include "models/families.h"
#include "models/layer_types.h"

namespace outrider {
namespace {

int stated_window(const Settings& config) { return config.has("sliding_window") ? config.size("sliding_window") : 0; }

// Empty if there is no list.
std::optional<bool> is_listed_as_sliding(const Settings& config, int layer) {
  const std::optional<std::string> type = listed_layer_type(config, layer, {kFullAttention, kSlidingAttention});
  return type ? std::optional(*type == kSlidingAttention) : std::nullopt;
}

}  // namespace

int attention_window(const Settings& config) {
  return config.flag("use_sliding_window").value_or(false) ? stated_window(config) : 0;
}

bool is_sliding_layer(const Settings& config, int layer) {
  const Family& family = find_family(config);
  if (const auto listed = is_listed_as_sliding(config, layer); listed && family.reads_layer_types) return *listed;
  if (family.sliding == Family::Sliding::kLater) return layer >= config.integer("max_window_layers").value_or(0);
  return family.sliding == Family::Sliding::kAll || (layer + 1) % config.size("sliding_window_pattern") != 0;
}

int layer_window(const Settings& config, int layer) {
  return is_sliding_layer(config, layer) ? attention_window(config) : 0;
}

void check_layer_types(const Settings& config, int layers) {
  const Family& family = find_family(config);
  if (family.reads_layer_types || !config.is_set("layer_types")) return;
  for (int layer = 0; layer < layers; ++layer) {
    if (listed_window(config, layer) == layer_window(config, layer)) continue;
    fail(
        "{} has layer_types that {} does not follow in Transformers; set them to null with --hf-overrides to serve it "
        "as Transformers does",
        config.origin(), family.architecture);
  }
}

int listed_window(const Settings& config, int layer) {
  return is_listed_as_sliding(config, layer).value_or(false) ? stated_window(config) : 0;
}

}  // namespace outrider
