#include <spng.h>

#include <memory>

#include "base/error.h"
#include "media/formats.h"

namespace outrider::media {
namespace {

using PngReader = std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)>;

void check_png(int result) {
  if (result != 0) fail("its PNG data is damaged ({})", spng_strerror(result));
}

PngReader open_png(std::string_view file) {
  constexpr std::size_t kMostMetadataBytes = 64 << 20;  // Once they are inflated.
  PngReader reader(spng_ctx_new(0), spng_ctx_free);
  if (!reader) throw std::bad_alloc();
  check_png(spng_set_chunk_limits(reader.get(), kMostMetadataBytes, kMostMetadataBytes));
  check_png(spng_set_png_buffer(reader.get(), file.data(), file.size()));
  return reader;
}

}  // namespace

Header read_png_header(std::string_view file) {
  const PngReader reader = open_png(file);
  spng_ihdr fields{};
  check_png(spng_get_ihdr(reader.get(), &fields));
  Header header{{static_cast<int>(fields.width), static_cast<int>(fields.height)}};
  if (spng_exif exif{}; spng_get_exif(reader.get(), &exif) == 0) header.exif.assign(exif.data, exif.length);
  return header;
}

Bitmap decode_png(std::string_view file, Size size) {
  Bitmap bitmap(size, 4);
  check_png(spng_decode_image(open_png(file).get(), bitmap.bytes.data(), bitmap.bytes.size(), SPNG_FMT_RGBA8,
                              SPNG_DECODE_TRNS));
  return on_white(std::move(bitmap));
}

}  // namespace outrider::media
