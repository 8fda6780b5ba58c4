#include "models/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

constexpr double kDefaultTheta = 10000;
constexpr double kTurn = 2 * std::numbers::pi;

// In float32, step by step as Transformers does it: at position 100,000 the last bit of a frequency shows.
std::vector<float> base_frequencies(double theta, int width) {
  std::vector<float> frequencies;
  for (int feature = 0; feature < width; feature += 2) {
    frequencies.push_back(1 /
                          std::pow(static_cast<float>(theta), static_cast<float>(feature) / static_cast<float>(width)));
  }
  return frequencies;
}

// Slows a frequency by `factor` where `share` is 1, and leaves it alone where `share` is 0.
float slowed(float frequency, double factor, double share) {
  return static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

void scale_as_llama3(const Settings& parameters, int trained, std::vector<float>& frequencies) {
  const double original = parameters.size("original_max_position_embeddings", trained);
  const double low = parameters.positive("low_freq_factor");
  const double high = parameters.positive("high_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = original * frequency / kTurn;
    const double share = high > low ? (high - turns) / (high - low) : static_cast<double>(turns < low);
    frequency = slowed(frequency, parameters.positive("factor"), share);
  }
}

void scale_as_yarn(const RopeSettings& rope, int trained, std::vector<float>& frequencies) {
  const Settings& parameters = rope.parameters;
  const double original = parameters.size("original_max_position_embeddings", trained);
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(original / (turns * kTurn)) / std::log(rope.theta);
  };
  double low = pair_turning(parameters.positive("beta_fast", 32));
  double high = pair_turning(parameters.positive("beta_slow", 1));
  if (parameters.flag("truncate").value_or(true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  if (low == high) high += 0.001;
  for (int pair = 0; pair < std::ssize(frequencies); ++pair) {
    frequencies[pair] = slowed(frequencies[pair], parameters.positive("factor"), (pair - low) / (high - low));
  }
}

double yarn_amplitude(const Settings& parameters) {
  if (const auto given = parameters.number("attention_factor")) return *given;
  const double stretch = std::log(std::max(parameters.positive("factor"), 1.0));
  const double scale = parameters.number("mscale").value_or(0);
  const double scale_all = parameters.number("mscale_all_dim").value_or(0);
  if (scale == 0 || scale_all == 0) return 0.1 * stretch + 1;
  return (0.1 * scale * stretch + 1) / (0.1 * scale_all * stretch + 1);
}

// Returns the amplitude.
double scale_as_longrope(const Settings& config, const Settings& parameters, int trained, int max_model_len,
                         std::vector<float>& frequencies) {
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int original = config.size(kOriginal, parameters.size(kOriginal, trained));
  const char* key = max_model_len > original ? "long_factor" : "short_factor";
  const Json factors = parameters.json().value(key, Json());
  const auto is_factor = [](const Json& value) { return value.is_number() && value.get<double>() > 0; };
  if (!factors.is_array() || factors.size() != frequencies.size() ||
      !std::all_of(factors.begin(), factors.end(), is_factor)) {
    fail("{} must give \"{}\" as a list of {} numbers above zero", parameters.origin(), key, frequencies.size());
  }
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) frequencies[pair] /= factors[pair].get<float>();
  const double stretch = parameters.positive("factor", static_cast<double>(trained) / original);
  return parameters.positive("attention_factor",
                             stretch > 1 ? std::sqrt(1 + std::log(stretch) / std::log(original)) : 1);
}

// A config has both spellings only when an override or a default added one, and the older then wins.
RopeSettings read_either_spelling(const Settings& config, const char* theta_key, const std::optional<Settings>& scaling,
                                  const char* layer_type) {
  const Settings all = config.child("rope_parameters").value_or(Settings());
  const Settings current = all.child(layer_type).value_or(all);
  const Settings parameters = scaling.value_or(current);
  const double theta =
      config.positive(theta_key, parameters.positive("rope_theta", current.positive("rope_theta", kDefaultTheta)));
  std::string type = parameters.text("rope_type").value_or(parameters.text("type").value_or("default"));
  // Early checkpoints of Phi-3 have other names for it.
  if (type == "su" || (type == "yarn" && parameters.has("long_factor"))) type = "longrope";
  if (type == "default" && parameters.number("factor").value_or(1) != 1 && !parameters.has("rope_type") &&
      !parameters.has("type")) {
    fail("{} has a factor but no \"rope_type\"; add linear, dynamic, llama3 or yarn", parameters.origin());
  }
  return {std::move(type), theta, parameters};
}

}  // namespace

RopeSettings read_rope_settings(const Settings& config) {
  const bool is_neox = config.has("rotary_emb_base") && !config.has("rope_theta");
  return read_either_spelling(config, is_neox ? "rotary_emb_base" : "rope_theta", config.child("rope_scaling"),
                              "full_attention");
}

RopeSettings read_sliding_rope_settings(const Settings& config) {
  return read_either_spelling(config, "rope_local_base_freq", std::nullopt, "sliding_attention");
}

int rotary_width(const Settings& config, int head_dim, double default_share) {
  constexpr const char* kShare = "partial_rotary_factor";
  const double older = config.positive("rotary_pct", config.positive(kShare, default_share));
  const double share = config.child("rope_parameters").value_or(Settings()).positive(kShare, older);
  if (share > 1) fail("{} asks RoPE to turn more features than a head has; restore the file", config.origin());
  return static_cast<int>(head_dim * share);
}

Rope::Rope(const Settings& config, const RopeSettings& rope, int width, int max_model_len) {
  if (width % 2 != 0 || width == 0)
    fail("{} gives heads of {} features, but RoPE needs an even number", config.origin(), width);
  const int trained = config.size("max_position_embeddings", max_model_len);
  frequencies_ = base_frequencies(rope.theta, width);
  if (rope.type == "linear") {
    for (float& frequency : frequencies_) frequency /= static_cast<float>(rope.parameters.positive("factor"));
  } else if (rope.type == "dynamic") {
    const double factor = rope.parameters.positive("factor");
    const double stretch = factor * std::max(max_model_len, trained) / trained - (factor - 1);
    frequencies_ = base_frequencies(rope.theta * std::pow(stretch, width / (width - 2.0)), width);
  } else if (rope.type == "llama3") {
    scale_as_llama3(rope.parameters, trained, frequencies_);
  } else if (rope.type == "yarn") {
    scale_as_yarn(rope, trained, frequencies_);
    amplitude_ = static_cast<float>(yarn_amplitude(rope.parameters));
  } else if (rope.type == "longrope") {
    amplitude_ = static_cast<float>(scale_as_longrope(config, rope.parameters, trained, max_model_len, frequencies_));
  } else if (rope.type != "default") {
    fail("{} asks for RoPE of type \"{}\"; the supported types are default, linear, dynamic, llama3, yarn and longrope",
         config.origin(), rope.type);
  }
}

std::vector<float> Rope::rotations(const StepPlan& plan) const {
  const std::size_t pairs = frequencies_.size();
  std::vector<float> values(plan.rows.size() * 2 * pairs);
  float* cosines = values.data();
  for (const StepPlan::Row& row : plan.rows) {
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(row.position) * frequencies_[pair];
      cosines[pair] = amplitude_ * std::cos(angle);
      cosines[pairs + pair] = amplitude_ * std::sin(angle);
    }
    cosines += 2 * pairs;
  }
  return values;
}

}  // namespace outrider
