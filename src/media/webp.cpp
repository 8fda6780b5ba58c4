#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "media/formats.h"

namespace outrider::media {

Header read_webp_header(std::string_view file) {
  const WebPData data{bytes_of(file), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  if (!chunks) fail("its WebP data is damaged");
  Header header{{static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH)),
                 static_cast<int>(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT))}};
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0)
    header.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return header;
}

// A still image is an animation of one frame.
Bitmap decode_webp(std::string_view file, Size size) {
  const WebPData data{bytes_of(file), file.size()};
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(WebPAnimDecoderNew(&data, nullptr),
                                                                                  WebPAnimDecoderDelete);
  std::uint8_t* frame = nullptr;
  int time = 0;
  if (!frames || WebPAnimDecoderGetNext(frames.get(), &frame, &time) == 0) fail("its WebP data is damaged");
  Bitmap bitmap(size, 4);
  std::copy_n(frame, bitmap.bytes.size(), bitmap.bytes.data());
  return on_white(std::move(bitmap));
}

}  // namespace outrider::media
