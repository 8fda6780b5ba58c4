#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/rounding.h"

namespace outrider {

// Some vectors for each slot of the paged cache, in one layout on all devices, for operations that read slots one by
// one. Tensors share a memory, in which a block has the slots of each tensor in a row. Those of different groups of
// layers overlap, since a block serves one group at a time.
//
// With a `ratio` above one, it has an entry for each so many positions, and a slot holds only a piece of one: entry n
// begins at the position that completes it, (n + 1) * ratio - 1. A slot thus depends on no later token, and so blocks
// of any size can be shared, dropped and computed again like any others. A row's latest entry is not whole in the
// cache yet, so each row pools that one itself.
struct PagedTensor {
  std::byte* memory = nullptr;
  int slot_bytes = 0;  // Of the whole memory.
  int offset = 0;      // Among those.
  int group = 0;
  int vectors = 1;
  int dim = 0;
  int ratio = 1;
  DType type = DType::kFloat32;          // An 8-bit piece is followed by its scale.
  std::array<std::uint8_t, 7> unused{};  // As in Rows.

  constexpr bool is_coded() const {
    return type == DType::kInt8 || type == DType::kFloat8E4M3 || type == DType::kFloat8E5M2;
  }
  constexpr int element_bytes() const {
    return is_coded() ? 1 : type == DType::kBFloat16 || type == DType::kFloat16 ? 2 : 4;
  }
  constexpr int piece_dim() const { return divide_up(dim, ratio); }
  constexpr int scale_offset() const { return round_up(piece_dim() * element_bytes(), 4); }
  constexpr int piece_bytes() const { return scale_offset() + (is_coded() ? 4 : 0); }
  constexpr int bytes_per_slot() const { return vectors * piece_bytes(); }

  constexpr std::byte* piece(int slot, int block_size, int vector) const {
    const std::ptrdiff_t block = (std::ptrdiff_t{slot / block_size} * slot_bytes + offset) * block_size;
    return memory + block + (std::ptrdiff_t{slot % block_size} * vectors + vector) * piece_bytes();
  }
};

}  // namespace outrider
