#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/block_format.h"
#include "base/host_tensor.h"

namespace outrider {

// A matrix that is already quantized, in the one form that every file format is read into and every device packs from.
// Like a HostTensor it is fetched on demand. A row is `depth` slots, each with a code in a byte, and a grid for each
// group of slots. With a codebook, a block's slots instead begin with its bytes, and its grid is not used.
struct CodedMatrix {
  // Fills the codes and the grids of `count` rows. Safe to call from several threads at once; throws Error.
  using Reader = std::function<void(int first, int count, std::uint8_t* codes, GroupGrid* grids)>;

  struct Band {
    std::vector<std::uint8_t> codes;
    std::vector<GroupGrid> grids;
  };

  BlockFormat format;
  int outputs = 0;
  int inputs = 0;
  int depth = 0;  // Whole blocks.
  // The input of each slot, or -1 for padding. If it is empty, they are ascending and the padding comes last.
  std::vector<int> input_order;
  Reader read;

  int groups() const { return depth / format.group; }
  int input_of(int slot) const { return input_order.empty() ? (slot < inputs ? slot : -1) : input_order[slot]; }
  bool is_arranged_like(const CodedMatrix& other) const;
  Band band(int first, int count) const;
  // Makes it read from memory. The sizes must be set.
  void hold(Band all_rows);

  // These are views. A group that a cut of columns goes through keeps its grid, so no value changes.
  CodedMatrix rows(int first, int count) const;
  CodedMatrix columns(int first, int count) const;
  // The float32 values that the codes stand for.
  HostTensor dequantized(std::string name) const;
};

// From rows that have a code for each input and `groups` grids, of which input i uses number `group_of[i]`. Groups may
// be scattered and of any sizes: they are sorted, cut and padded to the size that suits them best, which replaces that
// of `format`.
CodedMatrix arrange_codes(BlockFormat format, int outputs, std::span<const int> group_of, int groups,
                          CodedMatrix::Reader read);

// Rounds a floating-point matrix to E4M3, with a scale for each `group` inputs.
CodedMatrix round_to_float8(HostTensor matrix, int group);

}  // namespace outrider
