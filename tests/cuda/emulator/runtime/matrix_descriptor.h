#pragma once

#include <cstdint>

namespace emulator {

// How wgmma finds a matrix of bytes in shared memory, as the PTX manual gives it. A column's depths are neighbours.
struct MatrixDescriptor {
  constexpr unsigned start() const { return (bits & 0x3fff) << 4; }
  constexpr unsigned stride() const { return (bits >> 32 & 0x3fff) << 4; }  // From eight columns to the next.

  // The 64-byte swizzle, from the first column of its pattern, and with no offset to that.
  constexpr bool is_known() const {
    return bits >> 46 == 2 << 16 && start() % 512 <= 32 && start() % 32 == 0 && stride() % 512 == 0;
  }

  constexpr unsigned address_of(int column, int depth) const {
    const unsigned plain = start() + column / 8 * stride() + column % 8 * 64 + depth;
    return plain ^ (plain >> 3 & 0x30);
  }

  std::uint64_t bits;
};

}  // namespace emulator
