#pragma once

#include "media/bitmap.h"

namespace outrider::media {

// By Pillow's numbers, which configs use.
enum class Filter : std::uint8_t { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// With antialiasing, across and then down. Models were trained on Pillow's results, from which other libraries'
// differ, so it rounds as Pillow does.
Bitmap resized(Bitmap bitmap, Size size, Filter filter);

}  // namespace outrider::media
