#pragma once

#include <vector>

#include "device/operations.h"

// How devices find a row's earlier positions in paged tensors.
namespace outrider {

// A row of a batch. Padding has no blocks.
struct RowPath {
  BlockTableView table;
  FutureInt position;
  int first_position = 0;
  int branches = 0;  // How many of the row and its ancestors have borrowed their slots.
  int parent = 0;
  int displacement = 0;  // From its position to that of its slot.

  constexpr bool is_padding() const { return table.blocks == nullptr; }
};

std::vector<RowPath> row_paths(const PagedBatch& batch);

// The positions of one row's sequence, up to its own.
class History {
 public:
  constexpr History(const RowPath* paths, int row, const int* futures)
      : paths_(paths), row_(row), position_(paths[row].position.resolve(futures)) {}

  constexpr int row() const { return row_; }
  constexpr int position() const { return position_; }
  constexpr int first_position() const { return paths_[row_].first_position; }
  // The whole runs of so many positions.
  constexpr int first_run(int ratio) const { return divide_up(first_position(), ratio); }
  constexpr int end_run(int ratio) const { return (position_ + 1) / ratio; }
  constexpr int runs(int ratio) const {
    return end_run(ratio) > first_run(ratio) ? end_run(ratio) - first_run(ratio) : 0;
  }

  constexpr std::byte* piece(const PagedTensor& tensor, int position, int vector) const {
    const RowPath* path = paths_ + row_;
    if (position_ - position < path->branches) {
      for (int at = position_; at > position; --at) path = paths_ + path->parent;
      position += path->displacement;
    }
    return tensor.piece(path->table.slot_of(tensor.group, position), path->table.block_size, vector);
  }

  // Whether an entry is the row's own to pool, rather than in the cache.
  constexpr bool is_latest(const PagedTensor& tensor, int entry) const {
    return tensor.ratio > 1 && entry == end_run(tensor.ratio) - 1;
  }
  constexpr const std::byte* piece_of(const PagedTensor& tensor, int entry, int index, int vector) const {
    return piece(tensor, (entry + 1) * tensor.ratio - 1 + index, vector);
  }
  // The first feature of the piece that the row's own slot holds.
  constexpr int first_own_feature(const PagedTensor& tensor) const {
    return (position_ + 1) % tensor.ratio * tensor.piece_dim();
  }

 private:
  const RowPath* paths_;
  int row_;
  int position_;
};

// The positions that a row pools, in order.
class PoolMembers {
 public:
  constexpr PoolMembers(const History& history, int ratio, int vectors)
      : ratio_(ratio), halves_(vectors == 4 ? 2 : 1), end_(history.end_run(ratio) * ratio) {
    first_ = end_ - (history.runs(ratio) < halves_ ? history.runs(ratio) : halves_) * ratio;
  }

  constexpr int first() const { return first_; }
  constexpr int end() const { return end_; }
  constexpr int value_vector(int position) const { return position >= end_ - ratio_ ? halves_ - 1 : 0; }
  constexpr int score_vector(int position) const { return halves_ + value_vector(position); }
  constexpr int bias_vector(int position) const { return position % ratio_ * halves_ + value_vector(position); }

 private:
  int ratio_;
  int halves_;
  int end_;
  int first_ = 0;
};

// The keys that a row of a SparseAttentionOp sees, in the order of its sums: entries, and then recent positions.
class SeenKeys {
 public:
  // `chosen` is the row's own, or null.
  constexpr SeenKeys(const History& history, const PagedTensor& entries, const int* chosen, int run, int window)
      : chosen_(chosen), run_(run) {
    const int end = history.position() + 1;
    const auto visible = [&](int position) {
      return position > history.first_position() ? position : history.first_position();
    };
    if (chosen != nullptr) {
      listed_ = chosen[0] * run;
      first_unlisted_ = visible(end - end % run);
      entries_ = listed_ + end - first_unlisted_;
    } else if (entries.memory != nullptr) {
      first_unlisted_ = history.first_run(entries.ratio);
      entries_ = history.runs(entries.ratio);
    }
    first_recent_ = visible(end - window);
    count_ = entries_ + end - first_recent_;
  }

  constexpr int count() const { return count_; }
  constexpr bool is_recent(int key) const { return key >= entries_; }
  // In its tensor.
  constexpr int entry(int key) const {
    if (is_recent(key)) return first_recent_ + key - entries_;
    return key < listed_ ? chosen_[1 + key / run_] * run_ + key % run_ : first_unlisted_ + key - listed_;
  }

 private:
  const int* chosen_;
  int run_;
  int listed_ = 0;
  int first_unlisted_ = 0;
  int entries_ = 0;
  int first_recent_ = 0;
  int count_ = 0;
};

// Of the n-gram of `length` tokens that ends in the row's, as HashNgramsOp says.
constexpr std::uint64_t hash_ngram(const History& history, const PagedTensor& tokens, TokenId boundary,
                                   const std::uint64_t* multipliers, int length) {
  std::uint64_t hash = 0;
  bool is_cut = false;
  for (int back = 0; back < length; ++back) {
    const int position = history.position() - back;
    is_cut = is_cut || position < history.first_position();
    const void* stored = is_cut ? nullptr : history.piece(tokens, position, 0);
    const TokenId token = is_cut ? boundary : *static_cast<const TokenId*>(stored);
    is_cut = back > 0 && token == boundary;
    hash ^= static_cast<std::uint64_t>(token) * multipliers[back];
  }
  return hash;
}

}  // namespace outrider
