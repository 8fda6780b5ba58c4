#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "media/formats.h"

namespace outrider::media {
namespace {

// Reads up to the pixels of the first frame. giflib's own reader would decode every frame.
class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file), gif_(DGifOpen(&rest_, read, nullptr), close) {
    check(gif_ ? GIF_OK : GIF_ERROR);
    for (GifRecordType record = next_record(); record != IMAGE_DESC_RECORD_TYPE; record = next_record()) {
      check(record == EXTENSION_RECORD_TYPE ? GIF_OK : GIF_ERROR);
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(gif_.get(), &code, &block));
      if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) check(DGifExtensionToGCB(block[0], block + 1, &control_));
      while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
    }
    check(DGifGetImageDesc(gif_.get()));
  }
  GifReader(const GifReader&) = delete;

  Size size() const {
    const GifImageDesc& frame = gif_->Image;
    return {std::max(gif_->SWidth, frame.Left + frame.Width), std::max(gif_->SHeight, frame.Top + frame.Height)};
  }

  void draw(Bitmap& canvas) {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    check(palette != nullptr && frame.Width > 0 ? GIF_OK : GIF_ERROR);
    std::vector<GifPixelType> line(frame.Width);
    using Passes = std::vector<std::pair<int, int>>;
    for (const auto& [first, step] : frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) {
        check(DGifGetLine(gif_.get(), line.data(), frame.Width));
        for (int x = 0; x < frame.Width; ++x) {
          if (line[x] == control_.TransparentColor || line[x] >= palette->ColorCount) continue;
          const GifColorType color = palette->Colors[line[x]];
          std::ranges::copy(std::array{color.Red, color.Green, color.Blue}, canvas.at(frame.Left + x, frame.Top + y));
        }
      }
    }
  }

 private:
  static int read(GifFileType* gif, GifByteType* target, int count) {
    auto& rest = *static_cast<std::string_view*>(gif->UserData);
    const std::size_t copied = rest.copy(reinterpret_cast<char*>(target), count);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }
  static void close(GifFileType* gif) { DGifCloseFile(gif, nullptr); }
  static void check(int result) {
    if (result != GIF_OK) fail("its GIF data is damaged");
  }
  GifRecordType next_record() {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_.get(), &record));
    return record;
  }

  std::string_view rest_;
  std::unique_ptr<GifFileType, decltype(&close)> gif_;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

Header read_gif_header(std::string_view file) { return {GifReader(file).size()}; }

Bitmap decode_gif(std::string_view file, Size size) {
  Bitmap canvas(size);
  std::ranges::fill(canvas.bytes, 255);
  GifReader(file).draw(canvas);
  return canvas;
}

}  // namespace outrider::media
