#include "engine/images/image_processor.h"

#include <openssl/evp.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace outrider {
namespace {

// Larger ones are decoded one at a time, which bounds the memory.
constexpr std::int64_t kMostConcurrentPixels = 16'000'000;

media::Filter filter_of(const Settings& settings) {
  const int filter = settings.integer("resample").value();
  if (filter < 1 || filter > 3)
    fail("resample in {} must be 1, 2 or 3: Lanczos, bilinear or bicubic", settings.origin());
  return static_cast<media::Filter>(filter);
}

std::int64_t bytes_of_tiles(const ProcessedImage& image) {
  std::int64_t bytes = 0;
  for (const auto& tile : image.tiles) bytes += std::ssize(tile->patches);
  return bytes;
}

}  // namespace

ImageDigest digest_of(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), EVP_sha256()) != 1) throw std::bad_alloc();
  for (const std::string_view part : parts) {
    const std::size_t size = part.size();
    EVP_DigestUpdate(context.get(), &size, sizeof size);
    EVP_DigestUpdate(context.get(), part.data(), size);
  }
  ImageDigest digest{};
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return digest;
}

int read_image_limit(const ImageOptions& options) {
  constexpr int kUsualLimit = 999;
  if (options.language_model_only) return 0;
  if (options.limit_per_prompt.empty()) return kUsualLimit;
  const Settings limits = Settings::parse(options.limit_per_prompt, "--limit-mm-per-prompt");
  const int limit = (limits.is_object("image") ? limits.child("image")->integer("count") : limits.integer("image"))
                        .value_or(kUsualLimit);
  if (limit < 0) fail("--limit-mm-per-prompt must give at least 0 images");
  return limit;
}

ImageProcessor::ImageProcessor(VisionConfig vision, Settings settings, int most_tokens, const Tokenizer& tokenizer,
                               const ImageOptions& options)
    : vision_(std::move(vision)),
      settings_(std::move(settings)),
      most_tokens_(most_tokens),
      tokens_(vision_, tokenizer),
      access_{options.allowed_domains, options.allowed_local_path},
      most_images_(read_image_limit(options)),
      most_cached_bytes_(static_cast<std::int64_t>(std::min(options.processor_cache_gb, 1e6) * 0x1p30)) {
  filter_of(settings_);
}

Settings ImageProcessor::settings_with(const Json* kwargs) const try {
  constexpr std::size_t kMostKeys = 256;
  if (kwargs == nullptr) return settings_;
  if (!kwargs->is_object() || kwargs->size() + kwargs->value("images_kwargs", Json()).size() > kMostKeys)
    fail("mm_processor_kwargs must be an object of at most {} keys", kMostKeys);
  Settings amended = amend_image_settings(settings_, {*kwargs, "mm_processor_kwargs"});
  for (const char* key : {"do_normalize", "do_rescale", "image_mean", "image_std", "rescale_factor"}) {
    if (amended.json().value(key, Json()) != settings_.json().value(key, Json()))
      fail("{} is fixed when the server starts; give it with --mm-processor-kwargs", key);
  }
  return amended;
} catch (const Error& error) {
  throw InvalidRequest("mm_processor_kwargs", error.what());
}

void ImageProcessor::validate(const ImageTile& tile) const {
  const std::int64_t tokens = std::int64_t{tile.rows} * tile.columns;
  if (tile.rows < 1 || tile.columns < 1 || tokens > most_tokens_ ||
      std::ssize(tile.patches) != tokens * vision_.token_patches() * vision_.patch_bytes())
    reject("images", "An image was not made by this engine's image processor.");
}

ImageLayout ImageProcessor::lay_out(const Settings& settings, media::Size size) const {
  ImageLayout layout = lay_out_image(vision_, tokens_, settings, size);
  if (const std::int64_t tokens = count_tokens({.tiles = {layout.tiles.front()}}); tokens > most_tokens_) {
    fail(
        "it would take {} tokens, and the server has room for {}; scale it down, or lower max_pixels in "
        "mm_processor_kwargs",
        tokens, most_tokens_);
  }
  return layout;
}

std::int64_t ImageProcessor::count_tokens(const ImageLayout& layout) const {
  const int side = vision_.token_side();
  std::int64_t tokens = 0;
  for (const ImageLayout::Tile& tile : layout.tiles)
    tokens += media::Size{tile.size.width / side, tile.size.height / side}.area();
  return tokens;
}

std::shared_ptr<const ImageTile> ImageProcessor::tile_of(const media::Bitmap& bitmap) const {
  const int side = vision_.token_side();
  ImageTile tile{bitmap.size.height / side, bitmap.size.width / side};
  tile.patches.reserve(bitmap.bytes.size());
  for (int token = 0; token < tile.tokens(); ++token) {
    for (int patch = 0; patch < vision_.token_patches(); ++patch) {
      const int left = token % tile.columns * side + patch % vision_.merge * vision_.patch;
      const int top = token / tile.columns * side + patch / vision_.merge * vision_.patch;
      for (int y = top; y < top + vision_.patch; ++y)
        tile.patches.insert(tile.patches.end(), bitmap.at(left, y), bitmap.at(left + vision_.patch, y));
    }
  }
  tile.digest = digest_of(
      {std::to_string(tile.columns), {reinterpret_cast<const char*>(tile.patches.data()), tile.patches.size()}});
  return std::make_shared<const ImageTile>(std::move(tile));
}

ProcessedImage ImageProcessor::process(const media::ImageFile& file, const Settings& settings,
                                       const ImageLayout& layout) const {
  std::unique_lock lock(large_image_mutex_, std::defer_lock);
  if (layout.most_pixels(file.size()) > kMostConcurrentPixels) lock.lock();
  const media::Filter filter = filter_of(settings);
  media::Bitmap whole = file.decode();
  for (const media::Size size : layout.resizes) whole = media::resized(std::move(whole), size, filter);
  ProcessedImage image{layout.text};
  for (const auto& [box, size] : layout.tiles)
    image.tiles.push_back(tile_of(media::resized(media::cropped(whole, box), size, filter)));
  return image;
}

std::shared_ptr<const ProcessedImage> ImageProcessor::recall(const ImageDigest& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(key);
  ++queries_;
  if (found == index_.end()) return nullptr;
  ++hits_;
  recent_.splice(recent_.end(), recent_, found->second);
  return found->second->second;
}

void ImageProcessor::remember(const ImageDigest& key, std::shared_ptr<const ProcessedImage> image) const {
  const std::scoped_lock lock(mutex_);
  if (index_.contains(key)) return;
  cached_bytes_ += bytes_of_tiles(*image);
  index_.emplace(key, recent_.emplace(recent_.end(), key, std::move(image)));
  for (; cached_bytes_ > most_cached_bytes_; recent_.pop_front()) {
    cached_bytes_ -= bytes_of_tiles(*recent_.front().second);
    index_.erase(recent_.front().first);
  }
}

}  // namespace outrider
