#include "media/bitmap.h"

#include <algorithm>

namespace outrider::media {

Bitmap cropped(const Bitmap& whole, Box box) {
  Bitmap part(box.size);
  for (int y = 0; y < box.size.height; ++y)
    std::copy_n(whole.at(box.left, box.top + y), part.row_bytes(), part.at(0, y));
  return part;
}

Bitmap on_white(Bitmap translucent) {
  std::uint8_t* bytes = translucent.bytes.data();
  const std::int64_t pixels = translucent.size.area();
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    const unsigned opacity = bytes[4 * pixel + 3];
    for (int channel = 0; channel < 3; ++channel)
      bytes[3 * pixel + channel] = (bytes[4 * pixel + channel] * opacity + 255 * (255 - opacity) + 127) / 255;
  }
  translucent.bytes.resize(3 * pixels);
  return translucent;
}

Bitmap turned_upright(Bitmap stored, int orientation) {
  if (orientation == 1) return stored;
  const auto [width, height] = stored.size;
  const bool swaps = swaps_sides(orientation);
  const bool mirrors_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Bitmap upright(swaps ? Size{height, width} : stored.size);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const int across = mirrors_x ? width - 1 - x : x;
      const int down = mirrors_y ? height - 1 - y : y;
      std::copy_n(stored.at(x, y), 3, swaps ? upright.at(down, across) : upright.at(across, down));
    }
  }
  return upright;
}

}  // namespace outrider::media
