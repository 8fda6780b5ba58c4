#pragma once

#include <cstdint>

#include "outrider/option_table.h"

namespace outrider::cli::batch {

// How outputs of version 1 know their model: by samples of a folder's weights, and all else by name. It must not
// change.
std::uint64_t fingerprint_model_v1(const Configuration& config);

}  // namespace outrider::cli::batch
