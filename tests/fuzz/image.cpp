// The input is an image file.
#include "fuzz/harness.h"
#include "media/image_file.h"
#include "media/resize.h"

namespace outrider::fuzz {

void run(std::string_view input) {
  constexpr std::int64_t kMostFuzzedPixels = 1 << 22;
  const media::ImageFile file(input);
  if (file.size().area() > kMostFuzzedPixels) return;
  const media::Bitmap bitmap = file.decode();
  require(bitmap.size == file.size() && std::ssize(bitmap.bytes) == 3 * bitmap.size.area(),
          "an image has the size of its header");
  media::resized(bitmap, {7, 5}, media::Filter::kLanczos);
}

}  // namespace outrider::fuzz
