#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace outrider {

using ImageDigest = std::array<std::uint8_t, 32>;

// What a vision tower encodes at once: a resized image, or one of the tiles or crops that an image is cut into.
struct ImageTile {
  int rows = 0;  // Of its tokens.
  int columns = 0;
  std::vector<std::uint8_t> patches;  // Token by token, then patch by patch, and then by row, column and channel.
  ImageDigest digest{};               // SHA-256 of the rest.

  int tokens() const { return rows * columns; }
};

// The tower's outputs for the tile take the place of the embeddings of a prompt's tokens from `position` on.
struct PlacedTile {
  int position = 0;
  std::shared_ptr<const ImageTile> tile;

  int end() const { return position + tile->tokens(); }
};

}  // namespace outrider
