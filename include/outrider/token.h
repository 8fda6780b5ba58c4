#pragma once

#include <cstdint>

namespace outrider {

using TokenId = std::int32_t;

inline constexpr TokenId kNoToken = -1;

}  // namespace outrider
