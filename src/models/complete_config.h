#pragma once

#include <span>

#include "base/settings.h"

namespace outrider {

// config.json as its family's class in Transformers reads it, and then with each of `overrides`: under the keys' own
// names, with the defaults, and with a multimodal model's `text_config` at the top. Throws Error if it is of no family,
// or names a setting that no family can follow.
Settings complete_config(const Settings& stored, std::span<const Settings> overrides = {});

}  // namespace outrider
