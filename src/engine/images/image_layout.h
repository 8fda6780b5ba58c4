#pragma once

#include "media/resize.h"
#include "models/vision/vision_config.h"
#include "outrider/tokenizer.h"

namespace outrider {

// The special tokens around a family's images.
struct ImageTokens {
  // Throws Error if the tokenizer lacks one.
  ImageTokens(const VisionConfig& vision, const Tokenizer& tokenizer);

  std::string filler;  // Whose embeddings the tower's outputs replace.
  TokenId filler_id = kNoToken;
  std::string begin;
  std::string end;
  // A chat template writes `before`, `placeholder` and `after`. The placeholder then gives way to the image's text.
  std::string before;
  std::string placeholder;
  std::string after;
};

// What a family's image processor makes of an image, which follows from its size alone.
struct ImageLayout {
  struct Tile {
    media::Box box;
    media::Size size;  // To which that is resized.
  };

  // Of the image, or of what its first resizing makes on the way, which takes the width first.
  std::int64_t most_pixels(media::Size original) const;

  std::vector<media::Size> resizes;  // Of the whole image, in turn, before the tiles are cut.
  std::vector<Tile> tiles;
  std::string text;  // It has one filler for each tile.
};

// An image processor's settings are flat here: `size.longest_edge` is one key.
Settings default_image_settings(const VisionConfig& vision);
// With those of a preprocessor_config.json, or with mm_processor_kwargs.
Settings amend_image_settings(const Settings& settings, const Settings& changes);

// These throw Error for a setting that is out of range, and the second for an image that the family cannot take.
int most_tile_tokens(const VisionConfig& vision, const Settings& settings);
ImageLayout lay_out_image(const VisionConfig& vision, const ImageTokens& tokens, const Settings& settings,
                          media::Size size);

}  // namespace outrider
