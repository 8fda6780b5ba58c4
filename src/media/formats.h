#pragma once

#include <string>
#include <string_view>

#include "media/bitmap.h"

// One library for each format. All throw Error for a damaged file.
namespace outrider::media {

struct Header {
  Size size;         // As stored.
  std::string exif;  // From its TIFF header on, or with the "Exif" before that.
};

Header read_jpeg_header(std::string_view file);
Header read_png_header(std::string_view file);
Header read_webp_header(std::string_view file);
Header read_gif_header(std::string_view file);

// Of an animation, the first frame.
Bitmap decode_jpeg(std::string_view file, Size size);
Bitmap decode_png(std::string_view file, Size size);
Bitmap decode_webp(std::string_view file, Size size);
Bitmap decode_gif(std::string_view file, Size size);

inline const std::uint8_t* bytes_of(std::string_view file) {
  return reinterpret_cast<const std::uint8_t*>(file.data());
}

}  // namespace outrider::media
