#pragma once

#include <cstdint>
#include <string_view>

namespace outrider::cli::batch {

// Output files store these, so they are the same on every machine and in every release.
std::uint64_t fingerprint(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace outrider::cli::batch
