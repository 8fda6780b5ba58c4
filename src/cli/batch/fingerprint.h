#pragma once

#include <cstdint>
#include <string_view>

#include "outrider/option_table.h"

namespace outrider::cli::batch {

// Output files store these, so they are the same on every machine and in every release.
std::uint64_t fingerprint(std::string_view bytes, std::uint64_t seed = 0);
// Of the model, and of the options that change what it answers.
std::uint64_t fingerprint_model(const Configuration& config);

}  // namespace outrider::cli::batch
