#pragma once

#include <string_view>

#include "media/bitmap.h"

namespace outrider::media {

inline constexpr std::int64_t kMostPixels = 128'000'000;
inline constexpr int kLongestSide = 65535;

// A JPEG, PNG, WebP or GIF file, whatever it is said to be. Its errors complete "The image cannot be read: ".
class ImageFile {
 public:
  // Reads only the header, and refuses an image that is beyond the limits. The bytes must outlive it.
  explicit ImageFile(std::string_view bytes);

  // Upright, as EXIF says, and with anything transparent on white.
  Size size() const { return swaps_sides(orientation_) ? Size{stored_.height, stored_.width} : stored_; }
  Bitmap decode() const { return turned_upright(decode_(bytes_, stored_), orientation_); }

 private:
  std::string_view bytes_;
  Bitmap (*decode_)(std::string_view, Size) = nullptr;
  Size stored_;
  int orientation_ = 1;
};

// Such as image/png. Empty if it is of none of those formats.
std::string_view media_type_of(std::string_view bytes);

}  // namespace outrider::media
