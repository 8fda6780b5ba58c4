#pragma once

// Which lane holds which element in mma.sync, wgmma and ldmatrix, as the PTX manual gives it. A lane's values are
// numbered through its words, from the low end of the first. `per_word` is 2 for 16-bit types and 4 for 8-bit ones.
namespace emulator {

struct Place {
  int row;
  int column;
};

// In 16 rows of depths.
constexpr Place place_in_a(int lane, int value, int per_word) {
  const int word = value / per_word;
  return {lane / 4 + word % 2 * 8, (word / 2 * 4 + lane % 4) * per_word + value % per_word};
}

// In rows of 8 columns, one for each depth.
constexpr Place place_in_b(int lane, int value, int per_word) {
  return {(value / per_word * 4 + lane % 4) * per_word + value % per_word, lane / 4};
}

// In wgmma, each further four values lie 8 columns on.
constexpr Place place_in_sums(int lane, int value) {
  return {lane / 4 + value / 2 % 2 * 8, value / 4 * 8 + lane % 4 * 2 + value % 2};
}

// The row is the lane that named the line.
constexpr Place place_in_lines(int lane, int value, bool is_transposed) {
  const int across = lane % 4 * 2 + value % 2;
  return is_transposed ? Place{value / 2 * 8 + across, lane / 4} : Place{value / 2 * 8 + lane / 4, across};
}

}  // namespace emulator
