#pragma once

#include <filesystem>
#include <string_view>

#include "base/dtype.h"
#include "base/settings.h"
#include "device/activation.h"

// What config.json says in the same way for every family.
namespace outrider {

Settings read_model_config(const std::filesystem::path& folder);

// The longest sequence that the model was made for, with RoPE scaling counted in.
int context_limit(const Settings& config);
// The context when none is asked for. With LongRoPE and dynamic RoPE it is the original one, since a longer one changes
// every answer.
int default_context(const Settings& config);

// `requested` is a value of --dtype.
DType choose_dtype(const Settings& config, std::string_view requested);

// A limit of scores or logits. Zero is none.
float read_cap(const Settings& config, std::string_view key);

Activation read_activation(const Settings& config, std::string_view key, std::string_view fallback);

}  // namespace outrider
