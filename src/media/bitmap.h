#pragma once

#include <cstdint>
#include <vector>

namespace outrider::media {

struct Size {
  int width = 0;
  int height = 0;

  std::int64_t area() const { return std::int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

struct Box {
  int left = 0;
  int top = 0;
  Size size;
};

// Rows of pixels, with a byte each for red, green and blue.
struct Bitmap {
  explicit Bitmap(Size extent, int channels = 3) : size(extent), bytes(extent.area() * channels) {}

  std::size_t row_bytes() const { return std::size_t{3} * size.width; }
  std::uint8_t* at(int x, int y) { return bytes.data() + y * row_bytes() + std::size_t{3} * x; }
  const std::uint8_t* at(int x, int y) const { return bytes.data() + y * row_bytes() + std::size_t{3} * x; }

  Size size;
  std::vector<std::uint8_t> bytes;
};

Bitmap cropped(const Bitmap& whole, Box box);
// Of one whose pixels have a fourth byte, their opacity.
Bitmap on_white(Bitmap translucent);

// EXIF's orientations are from 1, which is upright, to 8.
inline bool swaps_sides(int orientation) { return orientation > 4; }
Bitmap turned_upright(Bitmap stored, int orientation);

}  // namespace outrider::media
