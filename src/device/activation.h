#pragma once

#include <cstdint>

namespace outrider {

enum class Activation : std::uint8_t { kNone, kRelu, kSilu, kGelu, kGeluTanh };

}  // namespace outrider
