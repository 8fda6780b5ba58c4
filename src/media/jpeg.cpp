#include <array>
#include <cstdio>

// These need <cstdio> before them, and this order.
#include <jpeglib.h>
// clang-format off
#include <jerror.h>
// clang-format on

#include "base/error.h"
#include "media/formats.h"

namespace outrider::media {
namespace {

[[noreturn]] void fail_as_damaged(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  state->err->format_message(state, message.data());
  fail("its JPEG data is damaged ({})", message.data());
}

// Cameras write small faults that do no harm, but a file that is cut short would be filled with grey.
void check_warning(j_common_ptr state, int /*level*/) {
  if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JWRN_HIT_MARKER) fail_as_damaged(state);
}

// Each scan takes a pass over the image, however few bytes it has.
void limit_scans(j_common_ptr state) {
  constexpr int kMostScans = 500;
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMostScans)
    fail("its JPEG data has over {} scans", kMostScans);
}

struct JpegReader {
  JpegReader() {
    state.err = jpeg_std_error(&errors);
    errors.error_exit = fail_as_damaged;
    errors.emit_message = check_warning;
    jpeg_create_decompress(&state);
    state.progress = &progress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&state); }

  void read_header(std::string_view file) {
    jpeg_mem_src(&state, bytes_of(file), file.size());
    jpeg_read_header(&state, TRUE);
  }

  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  jpeg_decompress_struct state{};
};

}  // namespace

Header read_jpeg_header(std::string_view file) {
  JpegReader reader;
  jpeg_save_markers(&reader.state, JPEG_APP0 + 1, 0xFFFF);
  reader.read_header(file);
  Header header{{static_cast<int>(reader.state.image_width), static_cast<int>(reader.state.image_height)}};
  for (auto* marker = reader.state.marker_list; marker != nullptr && header.exif.empty(); marker = marker->next) {
    const std::string_view contents(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (contents.starts_with("Exif")) header.exif = contents;
  }
  return header;
}

Bitmap decode_jpeg(std::string_view file, Size size) {
  JpegReader reader;
  reader.read_header(file);
  jpeg_decompress_struct& state = reader.state;
  const bool has_inks = state.out_color_space == JCS_CMYK;
  if (!has_inks) state.out_color_space = JCS_RGB;
  Bitmap bitmap(size, has_inks ? 4 : 3);
  std::uint8_t* bytes = bitmap.bytes.data();
  jpeg_start_decompress(&state);
  while (state.output_scanline < state.output_height) {
    JSAMPROW row = bytes + std::int64_t{state.output_scanline} * size.width * state.output_components;
    jpeg_read_scanlines(&state, &row, 1);
  }
  // Inks are stored inverted, as Adobe's programs began.
  for (std::int64_t pixel = 0; has_inks && pixel < size.area(); ++pixel) {
    const unsigned light = bytes[4 * pixel + 3];
    for (int channel = 0; channel < 3; ++channel)
      bytes[3 * pixel + channel] = (bytes[4 * pixel + channel] * light + 127) / 255;
  }
  bitmap.bytes.resize(3 * size.area());
  return bitmap;
}

}  // namespace outrider::media
