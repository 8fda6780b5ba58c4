#include "speculation/proposers/block_tags.h"

#include <algorithm>
#include <functional>

#include "device/selection.h"

namespace outrider {

void BlockTags::step(const Stream& stream, Cursor& cursor) const {
  if (cursor.blocks == 0) cursor.hash = std::hash<std::string_view>()(stream.scope);
  for (int i = 0; i < block_size_; ++i) {
    cursor.hash = noise::advance(cursor.hash, stream.tokens[cursor.blocks * block_size_ + i]);
  }
  ++cursor.blocks;
}

std::vector<bool> BlockTags::matches(const Stream& stream, int end) const {
  std::vector<bool> matched;
  for (Cursor cursor; cursor.blocks < end / block_size_;) {
    const int block = stream.table.blocks()[cursor.blocks];
    step(stream, cursor);
    matched.push_back(block < std::ssize(tags_) && tags_[block] == cursor.hash);
  }
  return matched;
}

void BlockTags::clear(const Stream& stream, int begin, int end) {
  for (int index = begin / block_size_; index * block_size_ < end; ++index) {
    if (const int block = stream.table.blocks()[index]; block < std::ssize(tags_)) tags_[block] = 0;
  }
}

void BlockTags::set(const Stream& stream, Cursor& cursor, int begin, int end) {
  while (cursor.blocks < std::min(end, stream.committed()) / block_size_) {
    const int block = stream.table.blocks()[cursor.blocks];
    const bool whole = cursor.blocks * block_size_ >= begin;
    step(stream, cursor);
    if (block >= std::ssize(tags_)) tags_.resize(block + 1);
    if (whole) tags_[block] = cursor.hash;
  }
}

}  // namespace outrider
