#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.h"

namespace outrider {

inline constexpr std::string_view kFullAttention = "full_attention";
inline constexpr std::string_view kSlidingAttention = "sliding_attention";
inline constexpr std::string_view kLinearAttention = "linear_attention";

// By today's name, or empty if the config has no list. Throws Error unless that has one of the `known` for the layer.
std::optional<std::string> listed_layer_type(const Settings& config, int layer,
                                             std::initializer_list<std::string_view> known);

// What each layer of a hybrid model is, by today's names. Throws Error unless the list has one of the `known` for each
// layer, and attention for some.
std::vector<std::string> read_layer_types(const Settings& config, std::initializer_list<std::string_view> known,
                                          std::string_view key = "layer_types");

// For a Family::Derive: unless the config has `layer_types`, a patch with what `type_of` gives for each layer.
Settings default_layer_types(const Settings& config, const std::function<std::string_view(int layer)>& type_of);

}  // namespace outrider
