#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "device/cpu/operations.h"
#include "device/cpu/tiled_cache.h"

namespace outrider::cpu {
namespace {

// Query rows that share one pass over a head's keys and values. More would leave too few tasks to balance.
constexpr int kQueriesPerBand = 96;
constexpr int kBandsPerThread = 6;

// For one key head, rows that see the same tokens at the same positions: part of a chain, or one branch row.
struct Band {
  int sequence;
  int first_row;
  int rows;
  int head;
};

std::size_t partial_floats(int queries, const TiledCache& cache) {
  return round_up(static_cast<std::size_t>(queries) * (cache.depth() + 2), std::size_t{kDepthAlignment});
}

// The attention of one band, for the query heads that share one key head.
class BandAttention {
 public:
  BandAttention(Context& context, int thread, const AttentionOp& op, const Band& band)
      : kernels_(context.kernels),
        format_(context.format(static_cast<const TiledCache&>(*op.cache).shape().dtype)),
        scratch_(context.per_thread[thread]),
        batch_(*op.batch),
        op_(op),
        cache_(static_cast<const TiledCache&>(*op.cache)),
        sequence_(batch_.layout().sequences[band.sequence]),
        table_(batch_.table(band.sequence)),
        band_(band),
        head_(band.head),
        head_dim_(cache_.shape().head_dim),
        group_(op.queries.width / (cache_.shape().kv_heads * head_dim_)),
        queries_(band.rows * group_),
        end_(end_of(queries_ - 1)) {}

  // The segments that any row sees.
  int first_segment() const { return begin_of(0) / kSegmentPositions; }
  int end_segment() const { return divide_up(end_, kSegmentPositions); }

  void run_whole() {
    const std::size_t size = partial_floats(queries_, cache_);
    auto* memory = scratch_.floats.reserve<float>(2 * size);
    pack_queries();
    std::fill_n(memory, size, 0.0F);
    for (int segment = first_segment(); segment < end_segment(); ++segment) {
      run_segment(segment, memory + size);
      kernels_.merge(partial_at(memory + size), queries_, cache_.depth(), partial_at(memory));
    }
    write_outputs(partial_at(memory));
  }

  // The same sums, shared among tasks: each runs some segments into `partials`, and the last merges all in order.
  void run_segments(int first, int end, float* partials) {
    pack_queries();
    for (int segment = first; segment < end; ++segment) {
      run_segment(segment, partials + (segment - first_segment()) * partial_floats(queries_, cache_));
    }
  }

  void merge_segments(float* partials) {
    const std::size_t size = partial_floats(queries_, cache_);
    auto* sum = scratch_.floats.reserve<float>(size);
    std::fill_n(sum, size, 0.0F);
    for (int segment = first_segment(); segment < end_segment(); ++segment, partials += size) {
      kernels_.merge(partial_at(partials), queries_, cache_.depth(), partial_at(sum));
    }
    write_outputs(partial_at(sum));
  }

  std::size_t all_partial_floats() const {
    return (end_segment() - first_segment()) * partial_floats(queries_, cache_);
  }

 private:
  int position_of(int row) const { return batch_.positions().values[row].resolve(batch_.futures()); }
  int slot_of(int position) const { return table_.slot_of(op_.group, position); }
  int end_of(int query) const { return position_of(band_.first_row + query / group_) + 1; }
  int begin_of(int query) const {
    return std::max(sequence_.first_position, op_.window > 0 ? end_of(query) - op_.window : 0);
  }

  PartialAttention partial_at(float* memory) const {
    float* totals = memory + std::ptrdiff_t{queries_} * cache_.depth();
    return {totals + queries_, totals, memory};
  }

  void pack_queries() {
    const std::size_t query_bytes = static_cast<std::size_t>(cache_.depth()) * format_.input_size;
    const std::size_t padded_bytes = cache_.depth() * sizeof(float);
    packed_ = scratch_.bytes.reserve<std::byte>(padded_bytes + queries_ * (query_bytes + 2 * sizeof(int)));
    auto* padded = reinterpret_cast<float*>(packed_ + queries_ * query_bytes);
    begins_ = reinterpret_cast<int*>(padded + cache_.depth());
    std::fill(padded + head_dim_, padded + cache_.depth(), 0.0F);
    for (int query = 0; query < queries_; ++query) {
      std::copy_n(head_of(op_.queries, query, head_dim_), head_dim_, padded);
      format_.to_input(padded, cache_.depth(), packed_ + query * query_bytes);
      begins_[query] = begin_of(query);
      begins_[queries_ + query] = end_of(query);
    }
  }

  void run_segment(int segment, float* partial) {
    const int first = segment * kSegmentPositions;
    const int begin = std::max(begins_[0], first);
    locate_tiles(first, begin);
    if (cache_.shape().latent_dim > 0) expand_tiles(begin - first, std::min(end_ - first, kSegmentPositions));
    format_.attend({packed_, queries_, cache_.depth(), op_.scale, begins_, begins_ + queries_, first, tiles_.data(),
                    upcoming_.data(), partial_at(partial), op_.cap, cache_.halves() > 1 ? cache_.half_stride() : 0});
  }

  void write_outputs(const PartialAttention& sum) const {
    const int size = cache_.shape().value_dim();
    for (int query = 0; query < queries_; ++query) {
      const float* output = sum.outputs + std::ptrdiff_t{query} * cache_.depth();
      const float sink =
          op_.sinks != nullptr ? std::exp(op_.sinks[head_ * group_ + query % group_] - sum.maxima[query]) : 0;
      const float inverse = 1 / (sum.totals[query] + sink);
      std::transform(output, output + size, head_of(op_.output, query, size),
                     [inverse](float value) { return value * inverse; });
    }
  }

  float* head_of(Rows rows, int query, int size) const {
    return rows.row(band_.first_row + query / group_) + std::ptrdiff_t{head_ * group_ + query % group_} * size;
  }

  const std::byte* tile_at(int position, int head) const { return cache_.tile(op_.layer, head, slot_of(position)); }

  // Points at the segment's tiles where they lie in the cache, and builds a copy of any that lies in pieces.
  void locate_tiles(int first, int begin) {
    const int end = std::min(end_, first + kSegmentPositions);
    const bool whole_tiles = table_.block_size % kTileSlots == 0;
    const int next_head = std::min(head_ + 1, cache_.shape().kv_heads - 1);
    for (int position = begin / kTileSlots * kTileSlots; position < end; position += kTileSlots) {
      const int index = (position - first) / kTileSlots;
      tiles_[index] = tile_at(position, head_);
      // After this head's last segment comes the next head's first.
      const int ahead = position + kSegmentPositions;
      upcoming_[index] = ahead < end_ ? tile_at(ahead, head_)
                                      : tile_at(first_segment() * kSegmentPositions + position - first, next_head);
      for (int at = position; !whole_tiles && at < std::min(position + kTileSlots, end); ++at) {
        place(slot_of(at), at - first);
      }
    }
    // A branch and its ancestors are put in order of position, so that they are summed as a chain would be.
    const int chain_end = sequence_.first_row + sequence_.chain_rows;
    for (int row = band_.first_row; row >= chain_end; row = batch_.layout().rows[row].parent) {
      if (const int position = position_of(row); position >= begin && position < end)
        place(slot_of(batch_.cached_position(row).resolve(batch_.futures())), position - first);
    }
  }

  // The kernel wants keys and values in different orders. All the band's queries share the cost of making the latter.
  void expand_tiles(int begin, int end) {
    const std::size_t size = 2 * cache_.tile_bytes();
    auto* expanded = scratch_.expanded.reserve<std::byte>(kSegmentTiles * size);
    for (int index = begin / kTileSlots; index < divide_up(end, kTileSlots); ++index) {
      cache_.expand(tiles_[index], expanded + index * size);
      tiles_[index] = expanded + index * size;
    }
  }

  // Makes a position of the segment hold what `slot` holds.
  void place(int slot, int offset) {
    const std::size_t bytes = cache_.halves() * cache_.half_stride();
    auto* copies = scratch_.gathered.reserve<std::byte>(bytes + cache_.lane_bytes());
    std::byte* lane = copies + bytes;
    const int index = offset / kTileSlots;
    std::byte* copy = copies + index * cache_.tile_bytes();
    for (std::size_t half = 0; tiles_[index] != copy && half < bytes; half += cache_.half_stride())
      std::memcpy(copy + half, tiles_[index] + half, cache_.tile_bytes());
    tiles_[index] = copy;
    cache_.read_lane(cache_.tile(op_.layer, head_, slot), slot % kTileSlots, lane);
    cache_.write_lane(lane, copy, offset % kTileSlots);
  }

  const FloatKernels& kernels_;
  const FormatKernels& format_;
  Context::PerThread& scratch_;
  const PagedBatch& batch_;
  const AttentionOp& op_;
  const TiledCache& cache_;
  const ForwardBatch::Sequence& sequence_;
  BlockTableView table_;
  Band band_;
  int head_;
  int head_dim_;
  int group_;
  int queries_;
  int end_;
  std::byte* packed_ = nullptr;
  int* begins_ = nullptr;  // For each query, and then the ends.
  std::array<const std::byte*, kSegmentTiles> tiles_{};
  std::array<const std::byte*, kSegmentTiles> upcoming_{};
};

// For few bands with long contexts, which could not occupy the threads whole.
void attend_in_pieces(Context& context, const AttentionOp& op, std::span<const Band> bands) {
  struct Unit {
    std::size_t offset = 0;  // Of its partial sums.
    std::atomic<int> unfinished = 0;
  };
  struct Piece {
    int unit;
    int first_segment;
    int end_segment;
  };
  const auto count = static_cast<int>(bands.size());
  const auto attention_of = [&](int unit, int thread) { return BandAttention(context, thread, op, bands[unit]); };
  const int cuts = divide_up(context.pool.threads() * kBandsPerThread, count);
  std::vector<Unit> units(bands.size());
  std::vector<Piece> pieces;
  std::size_t floats = 0;
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    const BandAttention attention = attention_of(unit, 0);
    units[unit].offset = std::exchange(floats, floats + attention.all_partial_floats());
    const int length = divide_up(attention.end_segment() - attention.first_segment(), cuts);
    for (int first = attention.first_segment(); first < attention.end_segment(); first += length) {
      pieces.push_back({unit, first, std::min(first + length, attention.end_segment())});
      ++units[unit].unfinished;
    }
  }
  auto* partials = context.shared.reserve<float>(floats);
  context.pool.run(static_cast<int>(pieces.size()), [&](int task, int thread) {
    const auto [unit, first, end] = pieces[task];
    BandAttention attention = attention_of(unit, thread);
    attention.run_segments(first, end, partials + units[unit].offset);
    if (--units[unit].unfinished == 0) attention.merge_segments(partials + units[unit].offset);
  });
}

}  // namespace

void run(Context& context, const AttentionOp& op) {
  const CacheShape& shape = static_cast<const TiledCache&>(*op.cache).shape();
  const int rows_per_band = divide_up(kQueriesPerBand, op.queries.width / (shape.kv_heads * shape.head_dim));
  // In this order, a sequence's later bands find the head's keys and values still in cache.
  std::vector<Band> bands;
  for (int index = 0; const ForwardBatch::Sequence& sequence : op.batch->layout().sequences) {
    for (int head = 0; head < shape.kv_heads; ++head) {
      for (int row = 0; row < sequence.rows; row += bands.back().rows) {
        bands.push_back(
            {index, sequence.first_row + row, std::clamp(sequence.chain_rows - row, 1, rows_per_band), head});
      }
    }
    ++index;
  }
  if (bands.empty()) return;
  if (std::ssize(bands) < context.pool.threads() * kBandsPerThread) return attend_in_pieces(context, op, bands);
  context.pool.run(static_cast<int>(bands.size()),
                   [&](int task, int thread) { BandAttention(context, thread, op, bands[task]).run_whole(); });
}

}  // namespace outrider::cpu
