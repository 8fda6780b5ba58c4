#pragma once

#include <cstdint>
#include <vector>

#include "speculation/stream.h"

namespace outrider {

// Records which text a proposer's cache holds in each block. The target's prefix cache hands a stream blocks that the
// proposer may or may not have filled, and this tells which. A tag is a hash: a collision would cost only acceptance.
class BlockTags {
 public:
  // How far one stream's blocks have been hashed.
  struct Cursor {
    int blocks = 0;
    std::uint64_t hash = 0;
  };

  int block_size() const { return block_size_; }
  void set_block_size(int block_size) { block_size_ = block_size; }
  // The positions that the stream has blocks for.
  int begin_of(const Stream& stream) const { return stream.table.first_draft_block() * block_size_; }
  int end_of(const Stream& stream) const { return static_cast<int>(stream.table.draft_blocks().size()) * block_size_; }
  bool has_room_to_guess(const Stream& stream) const { return begin_of(stream) <= stream.first_possible_last(); }

  // The start of the run of blocks that hold this stream's text and stop at position `end`; or else `end`.
  int held_since(const Stream& stream, int end) const;
  // The end of the run of such blocks that starts at the cursor and stops by position `end`.
  int held_until(const Stream& stream, Cursor cursor, int end) const;
  // Before writing the positions from `begin` to `end`.
  void clear(const Stream& stream, int begin, int end);
  // Tags the blocks that lie wholly within those positions, and have not been passed by the cursor.
  void set(const Stream& stream, Cursor& cursor, int begin, int end);

 private:
  // Passes one block, and returns whether it holds this stream's text or has been given back.
  bool step(const Stream& stream, Cursor& cursor) const;

  int block_size_ = 1;
  std::vector<std::uint64_t> tags_;
};

}  // namespace outrider
