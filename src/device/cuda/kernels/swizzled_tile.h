#pragma once

#include <cstdint>

namespace outrider::cuda {

// Rows of 64 bytes in shared memory, in the 64-byte swizzle of `wgmma`. A row's four chunks trade places by its number,
// so that the same chunks of eight rows lie in different banks, which suits `ldmatrix` too.
struct SwizzledTile {
  static constexpr int kRowBytes = 64;
  static constexpr int kAlignment = 8 * kRowBytes;  // The pattern follows the bits of addresses.

  static constexpr int offset(int row, int chunk) { return row * kRowBytes + (chunk ^ (row >> 1 & 3)) * 16; }

  // How `wgmma` finds the first or second half of each row, in a tile at this address.
  static constexpr std::uint64_t descriptor(unsigned address, int half) {
    constexpr std::uint64_t kSwizzle = 2;
    constexpr std::uint64_t kEightRows = kAlignment / 16;
    constexpr std::uint64_t kLeadingOffset = 1;  // A swizzled tile has none.
    return kSwizzle << 62 | kEightRows << 32 | kLeadingOffset << 16 | ((address + half * kRowBytes / 2) >> 4 & 0x3fff);
  }
};

}  // namespace outrider::cuda
