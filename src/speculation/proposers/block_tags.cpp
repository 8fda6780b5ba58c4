#include "speculation/proposers/block_tags.h"

#include <algorithm>
#include <functional>

#include "device/selection.h"

namespace outrider {

bool BlockTags::step(const Stream& stream, Cursor& cursor) const {
  if (cursor.blocks == 0) cursor.hash = std::hash<std::string_view>()(stream.scope);
  for (int i = 0; i < block_size_; ++i) {
    cursor.hash = noise::advance(cursor.hash, stream.tokens[cursor.blocks * block_size_ + i]);
  }
  const int index = cursor.blocks++;
  if (index < stream.table.first_draft_block()) return true;
  const int block = stream.table.draft_blocks()[index];
  return block < std::ssize(tags_) && tags_[block] == cursor.hash;
}

int BlockTags::held_since(const Stream& stream, int end) const {
  if (end % block_size_ != 0) return end;
  int first = 0;
  for (Cursor cursor; cursor.blocks < end / block_size_;) {
    if (!step(stream, cursor)) first = cursor.blocks;
  }
  return first * block_size_;
}

int BlockTags::held_until(const Stream& stream, Cursor cursor, int end) const {
  int held = cursor.blocks;
  while (held < std::min(end, end_of(stream)) / block_size_ && step(stream, cursor)) ++held;
  return held * block_size_;
}

void BlockTags::clear(const Stream& stream, int begin, int end) {
  for (int index = begin / block_size_; index * block_size_ < end; ++index) {
    if (const int block = stream.table.draft_blocks()[index]; block < std::ssize(tags_)) tags_[block] = 0;
  }
}

void BlockTags::set(const Stream& stream, Cursor& cursor, int begin, int end) {
  while (cursor.blocks < std::min({end, stream.committed(), end_of(stream)}) / block_size_) {
    const int block = stream.table.draft_blocks()[cursor.blocks];
    const bool whole = cursor.blocks * block_size_ >= std::max(begin, begin_of(stream));
    step(stream, cursor);
    if (block >= std::ssize(tags_)) tags_.resize(block + 1);
    if (whole) tags_[block] = cursor.hash;
  }
}

}  // namespace outrider
