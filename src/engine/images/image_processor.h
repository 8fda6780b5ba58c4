#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "engine/images/image_layout.h"
#include "media/image_file.h"
#include "media/image_url.h"
#include "outrider/image.h"
#include "outrider/options.h"

namespace outrider {

// An image, ready for a prompt.
struct ProcessedImage {
  std::string text;
  std::vector<std::shared_ptr<const ImageTile>> tiles;
};

// Turns image files into a tower's tiles, on its callers' threads, and remembers the latest.
class ImageProcessor {
 public:
  // No tile may have more than `most_tokens`.
  ImageProcessor(VisionConfig vision, Settings settings, int most_tokens, const Tokenizer& tokenizer,
                 const ImageOptions& options);

  const ImageTokens& tokens() const { return tokens_; }
  const media::UrlAccess& access() const { return access_; }
  int most_images() const { return most_images_; }
  // The server's, with a request's mm_processor_kwargs, which may be null. Throws InvalidRequest.
  Settings settings_with(const Json* kwargs) const;
  // Throws InvalidRequest for a tile that it cannot have made.
  void validate(const ImageTile& tile) const;

  // These throw Error.
  ImageLayout lay_out(const Settings& settings, media::Size size) const;
  std::int64_t count_tokens(const ImageLayout& layout) const;
  ProcessedImage process(const media::ImageFile& file, const Settings& settings, const ImageLayout& layout) const;

  // The key must cover the file, the settings and who asks.
  std::shared_ptr<const ProcessedImage> recall(const ImageDigest& key) const;
  void remember(const ImageDigest& key, std::shared_ptr<const ProcessedImage> image) const;
  std::int64_t queries() const { return queries_; }
  std::int64_t hits() const { return hits_; }

 private:
  using Recent = std::list<std::pair<ImageDigest, std::shared_ptr<const ProcessedImage>>>;

  std::shared_ptr<const ImageTile> tile_of(const media::Bitmap& bitmap) const;

  VisionConfig vision_;
  Settings settings_;
  int most_tokens_;
  ImageTokens tokens_;
  media::UrlAccess access_;
  int most_images_;
  std::int64_t most_cached_bytes_;

  mutable std::mutex large_image_mutex_;
  mutable std::mutex mutex_;
  mutable Recent recent_;  // The oldest first.
  mutable std::map<ImageDigest, Recent::iterator> index_;
  mutable std::int64_t cached_bytes_ = 0;
  mutable std::atomic<std::int64_t> queries_ = 0;
  mutable std::atomic<std::int64_t> hits_ = 0;
};

// SHA-256 of them all.
ImageDigest digest_of(std::initializer_list<std::string_view> parts);

// From --limit-mm-per-prompt and --language-model-only. Throws Error.
int read_image_limit(const ImageOptions& options);

}  // namespace outrider
