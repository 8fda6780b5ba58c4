#include "media/image_file.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "media/formats.h"

namespace outrider::media {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view type;
  std::size_t offset;
  std::string_view signature;
  Header (*read_header)(std::string_view);
  Bitmap (*decode)(std::string_view, Size);
};

constexpr Format kFormats[] = {{"image/jpeg", 0, "\xFF\xD8\xFF", read_jpeg_header, decode_jpeg},
                               {"image/png", 0, "\x89PNG", read_png_header, decode_png},
                               {"image/webp", 8, "WEBP", read_webp_header, decode_webp},
                               {"image/gif", 0, "GIF8", read_gif_header, decode_gif}};

const Format* find_format(std::string_view bytes) {
  const auto* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return bytes.size() > format.offset && bytes.substr(format.offset).starts_with(format.signature);
  });
  return found == std::end(kFormats) ? nullptr : found;
}

int read_orientation(std::string exif) {
  constexpr std::size_t kMostExifBytes = 65000;
  if (exif.empty()) return 1;
  if (!exif.starts_with("Exif")) exif.insert(0, "Exif\0\0"sv);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(bytes_of(exif), std::min(exif.size(), kMostExifBytes)), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

}  // namespace

ImageFile::ImageFile(std::string_view bytes) : bytes_(bytes) {
  const Format* format = find_format(bytes);
  if (format == nullptr) fail("it is no JPEG, PNG, WebP or GIF file; convert it to one of those");
  Header header = format->read_header(bytes);
  stored_ = header.size;
  if (stored_.width < 1 || stored_.height < 1) fail("it has no pixels");
  if (stored_.area() > kMostPixels || std::max(stored_.width, stored_.height) > kLongestSide) {
    fail("it has {} x {} pixels, and the limits are {} million, and {} on a side; scale it down", stored_.width,
         stored_.height, kMostPixels / 1'000'000, kLongestSide);
  }
  decode_ = format->decode;
  orientation_ = read_orientation(std::move(header.exif));
}

std::string_view media_type_of(std::string_view bytes) {
  const Format* format = find_format(bytes);
  return format != nullptr ? format->type : "";
}

}  // namespace outrider::media
