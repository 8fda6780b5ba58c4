#include "device/cuda/block_copies.h"

#include <vector>

#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

// A block's heads lie further apart than a strided copy may step, so they are gathered first. Calls
// copy(memory, rows of that memory, room for those side by side, the host's bytes) for entries and for any scales.
template <typename Byte, typename Copy>
void for_each_part(Context& context, const CacheView& cache, int block_size, BlockBytes<Byte> block, const Copy& copy) {
  const int per_head = cache.slots / block_size;
  const auto rows_at = [&](void* data, int bytes_per_vector) {
    const int width = block_size * cache.vectors * bytes_per_vector / static_cast<int>(sizeof(int));
    return Rows{data, cache.heads * per_head, width, width, DType::kInt32};
  };
  std::vector parts{rows_at(cache.entries, cache.vector_bytes())};
  if (cache.scales != nullptr) parts.push_back(rows_at(cache.scales, sizeof(float)));
  std::vector<int> rows(cache.heads);
  for (int head = 0; head < cache.heads; ++head) rows[head] = head * per_head + block.index;
  for (const Rows& part : parts) {
    const std::size_t count = std::size_t{1} * cache.heads * part.width;
    const Rows packed{context.moved_blocks.reserve<int>(context.queue, count), cache.heads, part.width, part.width,
                      part.type};
    copy(part, rows, packed, std::span(block.bytes, count * sizeof(int)));
    block.bytes += count * sizeof(int);
  }
}

}  // namespace

void read_block(Context& context, const CacheView& cache, int block_size, BlockBytes<std::byte> block) {
  Queue& queue = context.queue;
  for_each_part(
      context, cache, block_size, block,
      [&](Rows part, const std::vector<int>& rows, Rows packed, std::span<std::byte> bytes) {
        queue.push(move_rows({.source = part, .target = packed, .rows = queue.stage(rows), .count = packed.count}));
        queue.read({packed.data, bytes.size()}, bytes.data());
      });
}

void write_block(Context& context, const CacheView& cache, int block_size, BlockBytes<const std::byte> block) {
  Queue& queue = context.queue;
  for_each_part(context, cache, block_size, block,
                [&](Rows part, const std::vector<int>& rows, Rows packed, std::span<const std::byte> bytes) {
                  queue.write(bytes.data(), {packed.data, bytes.size()});
                  queue.push(move_rows(
                      {.source = packed, .target = part, .target_rows = queue.stage(rows), .count = packed.count}));
                });
}

}  // namespace outrider::cuda
