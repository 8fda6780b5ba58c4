#include "models/layers/rope_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

constexpr double kDefaultTheta = 10000;
constexpr int kDefaultLength = 2048;
constexpr const char* kShare = "partial_rotary_factor";
constexpr const char* kOriginal = "original_max_position_embeddings";

struct LayerType {
  const char* name;
  const char* theta_key;  // In the older spelling.
  bool is_scaled;         // Whether `rope_scaling` is for it.
};
constexpr LayerType kFullLayers{"full_attention", "rope_theta", true};
constexpr LayerType kSlidingLayers{"sliding_attention", "rope_local_base_freq", false};

bool is_by_layer_type(const Settings& parameters) {
  return parameters.mentions(kFullLayers.name) || parameters.mentions(kSlidingLayers.name);
}

// `parameters`, with the values of `fallbacks` where it has none.
Settings filled_in(const Settings& parameters, const Settings& fallbacks) {
  Json all = parameters.json();
  for (const auto& [key, value] : fallbacks.json().items()) {
    if (!parameters.has(key)) all[key] = value;
  }
  return {std::move(all), parameters.origin()};
}

// What the older spelling has at the config's top level.
Settings outer_parameters(const Settings& config, const char* theta_key) {
  Json outer = Json::object();
  if (config.has(theta_key)) outer["rope_theta"] = config.positive(theta_key);
  if (config.has(kShare)) outer[kShare] = config.positive(kShare);
  return {std::move(outer), config.origin()};
}

// Transformers' order: `rope_scaling` replaces `rope_parameters`, or amends it if that is by layer type, and the top
// level only fills the gaps.
Settings parameters_of(const Settings& config, const LayerType& layers) {
  const Settings none(Json::object(), config.origin());
  const Settings scaling = layers.is_scaled && config.is_set("rope_scaling") ? *config.child("rope_scaling") : none;
  Settings own = config.child("rope_parameters").value_or(none);
  if (is_by_layer_type(own)) {
    own = filled_in(scaling, own.child(layers.name).value_or(none));
  } else if (!scaling.keys().empty()) {
    own = scaling;
  }
  return filled_in(own, outer_parameters(config, layers.theta_key));
}

std::string read_type(const Settings& config, const Settings& parameters) {
  const std::string older = parameters.text("type").value_or("default");
  const std::string type = parameters.text("rope_type").value_or(older);
  if (type == "default" && older != "default" && older != "mrope") {
    fail(R"({} has the "type" {}, which the "rope_type" default would cancel; set "rope_type" instead)",
         parameters.origin(), older);
  }
  if (!parameters.has("rope_type") && !parameters.has("type") && parameters.number("factor").value_or(1) != 1)
    fail("{} has a factor but no \"rope_type\"; add linear, dynamic, llama3 or yarn", parameters.origin());
  // Early checkpoints of Phi-3 have other names for it.
  const bool is_phi_yarn = type == "yarn" && parameters.has("long_factor") && config.text("model_type") == "phi3";
  return type == "su" || is_phi_yarn ? "longrope" : type;
}

RopeSettings read_for(const Settings& config, const LayerType& layers) {
  const Settings parameters = parameters_of(config, layers);
  if (is_by_layer_type(parameters))
    fail("{} is by layer type, which only \"rope_parameters\" may be; rename it", parameters.origin());
  // vLLM reads these for other families' sake, and Transformers does not.
  for (const char* key : {"alpha", "max_trained_positions", "rope_dim", "use_fope", "short_mscale", "long_mscale"}) {
    if (parameters.is_set(key))
      fail("{} sets \"{}\", which is not supported; remove it if the model does without", parameters.origin(), key);
  }
  const int trained = config.size("max_position_embeddings", kDefaultLength);
  const int original = parameters.size(kOriginal, trained);
  return {.type = read_type(config, parameters),
          .theta = parameters.positive("rope_theta", kDefaultTheta),
          .share = parameters.positive(kShare, 1),
          .trained_length = trained,
          .original_length = has_rope_by_layer_type(config) ? original : config.size(kOriginal, original),
          .parameters = parameters};
}

// New parameters replace the old, but for the base and the share, which belong to the weights.
Json overridden(const Settings& config, const Settings& overrides, const LayerType& layers) {
  const Settings old = parameters_of(config, layers);
  const Settings outer = outer_parameters(overrides, layers.theta_key);
  const bool is_replaced =
      has_rope_by_layer_type(overrides)
          ? overrides.child("rope_parameters")->has(layers.name)
          : layers.is_scaled && (overrides.mentions("rope_scaling") || overrides.mentions("rope_parameters"));
  if (!is_replaced) return old.patched(outer).json();
  return filled_in(parameters_of(overrides, layers), outer_parameters(old, "rope_theta")).json();
}

}  // namespace

double RopeSettings::factor() const {
  if (type != "yarn" && type != "longrope") return parameters.positive("factor");
  return parameters.positive("factor", static_cast<double>(trained_length) / original_length);
}

RopeSettings read_rope_settings(const Settings& config) { return read_for(config, kFullLayers); }

RopeSettings read_sliding_rope_settings(const Settings& config) {
  return read_for(config, has_rope_by_layer_type(config) ? kSlidingLayers : kFullLayers);
}

bool has_rope_by_layer_type(const Settings& config) {
  return is_by_layer_type(config.child("rope_parameters").value_or(Settings()));
}

Settings apply_overrides(const Settings& config, const Settings& overrides) {
  const auto keys = {"rope_parameters", "rope_scaling", kFullLayers.theta_key, kSlidingLayers.theta_key, kShare};
  if (std::ranges::none_of(keys, [&](const char* key) { return overrides.mentions(key); }))
    return config.patched(overrides);
  Json parameters = overridden(config, overrides, kFullLayers);
  if (has_rope_by_layer_type(config) || has_rope_by_layer_type(overrides)) {
    parameters =
        Json{{kFullLayers.name, parameters}, {kSlidingLayers.name, overridden(config, overrides, kSlidingLayers)}};
  }
  return config.patched(overrides).patched({Json{{"rope_parameters", parameters}, {"rope_scaling", nullptr}}, ""});
}

}  // namespace outrider
