#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "device/cpu/operations.h"
#include "device/cpu/tiled_cache.h"

namespace outrider::cpu {
namespace {

// Query rows that share one pass over a head's keys and values. More would leave too few tasks to balance.
constexpr int kQueriesPerBand = 96;
// How many tiles ahead to prefetch. The widest kernel reads four at a time.
constexpr int kLookahead = 4;

// Rows of one sequence that see the same tokens at the same positions: part of its chain, or one branch row.
struct Band {
  const StepPlan::Sequence* sequence;
  int first_row;
  int rows;
};

// The attention of one band, for the query heads that share one key head.
class BandAttention {
 public:
  BandAttention(Context& context, int thread, const StepPlan& plan, const AttentionOp& op, const Band& band, int head)
      : format_(context.format(static_cast<const TiledCache&>(*op.cache).shape().dtype)),
        scratch_(context.per_thread[thread]),
        plan_(plan),
        op_(op),
        cache_(static_cast<const TiledCache&>(*op.cache)),
        sequence_(*band.sequence),
        band_(band),
        head_(head),
        head_dim_(cache_.shape().head_dim),
        group_(op.queries.width / (cache_.shape().kv_heads * head_dim_)) {}

  void run() {
    const int queries = band_.rows * group_;
    const std::size_t depth = cache_.depth();
    auto* outputs = scratch_.floats.reserve<float>((queries + 1) * depth + std::size_t{2} * queries);
    float* padded = outputs + queries * depth;
    float* totals = padded + depth;
    float* maxima = totals + queries;
    std::fill(outputs, maxima, 0.0F);
    // Finite, so that a row which sees nothing in a segment subtracts no infinity from another.
    std::fill_n(maxima, queries, std::numeric_limits<float>::lowest());

    const std::size_t query_bytes = depth * format_.input_size;
    auto* packed = scratch_.bytes.reserve<std::byte>(queries * (query_bytes + 2 * sizeof(int)));
    auto* begins = reinterpret_cast<int*>(packed + queries * query_bytes);
    int* ends = begins + queries;
    for (int query = 0; query < queries; ++query) {
      std::copy_n(head_of(op_.queries, query), head_dim_, padded);
      format_.to_input(padded, cache_.depth(), packed + query * query_bytes);
      ends[query] = plan_.rows[band_.first_row + query / group_].position + 1;
      begins[query] = std::max(sequence_.first_position, op_.window > 0 ? ends[query] - op_.window : 0);
    }

    const int begin = begins[0];
    end_ = ends[queries - 1];
    for (int first = begin / kSegmentPositions * kSegmentPositions; first < end_; first += kSegmentPositions) {
      locate_tiles(first, std::max(begin, first));
      format_.attend({packed, queries, cache_.depth(), op_.scale, begins, ends, first, tiles_.data(), upcoming_.data(),
                      maxima, totals, outputs});
    }
    for (int query = 0; query < queries; ++query) {
      const float inverse = 1 / totals[query];
      std::transform(outputs + query * depth, outputs + query * depth + head_dim_, head_of(op_.output, query),
                     [inverse](float sum) { return sum * inverse; });
    }
  }

 private:
  float* head_of(Rows rows, int query) const {
    return rows.row(band_.first_row + query / group_) + std::ptrdiff_t{head_ * group_ + query % group_} * head_dim_;
  }

  const std::byte* tile_at(int position, int head) const {
    return cache_.tile(op_.layer, head, plan_.slot_of(sequence_, position));
  }

  // Points at the segment's tiles where they lie in the cache, and builds a copy of any that lies in pieces.
  void locate_tiles(int first, int begin) {
    const int end = std::min(end_, first + kSegmentPositions);
    const bool whole_tiles = plan_.block_size % kTileSlots == 0;
    const int tiles_end = round_up(end_, kTileSlots);
    for (int position = begin / kTileSlots * kTileSlots; position < end; position += kTileSlots) {
      const int index = (position - first) / kTileSlots;
      tiles_[index] = tile_at(position, head_);
      // After this head's last tiles come the next head's first.
      const int ahead = position + kLookahead * kTileSlots;
      upcoming_[index] = ahead < end_ ? tile_at(ahead, head_)
                                      : tile_at((ahead - tiles_end) % tiles_end, (head_ + 1) % cache_.shape().kv_heads);
      for (int at = position; !whole_tiles && at < std::min(position + kTileSlots, end); ++at) {
        place(plan_.slot_of(sequence_, at), at - first);
      }
    }
    // A branch and its ancestors are put in order of position, so that they are summed as a chain would be.
    const int chain_end = sequence_.first_row + sequence_.chain_rows;
    for (int row = band_.first_row; row >= chain_end; row = plan_.rows[row].parent) {
      const StepPlan::Row& ancestor = plan_.rows[row];
      if (ancestor.position >= begin && ancestor.position < end) place(ancestor.slot, ancestor.position - first);
    }
  }

  // Makes a position of the segment hold what `slot` holds.
  void place(int slot, int offset) {
    auto* copies = scratch_.gathered.reserve<std::byte>(kSegmentTiles * cache_.tile_bytes() + cache_.lane_bytes());
    std::byte* lane = copies + kSegmentTiles * cache_.tile_bytes();
    const int index = offset / kTileSlots;
    std::byte* copy = copies + index * cache_.tile_bytes();
    if (tiles_[index] != copy) std::memcpy(copy, tiles_[index], cache_.tile_bytes());
    tiles_[index] = copy;
    cache_.read_lane(cache_.tile(op_.layer, head_, slot), slot % kTileSlots, lane);
    cache_.write_lane(lane, copy, offset % kTileSlots);
  }

  const FormatKernels& format_;
  Context::PerThread& scratch_;
  const StepPlan& plan_;
  const AttentionOp& op_;
  const TiledCache& cache_;
  const StepPlan::Sequence& sequence_;
  Band band_;
  int head_;
  int head_dim_;
  int group_;
  int end_ = 0;
  std::array<const std::byte*, kSegmentTiles> tiles_{};
  std::array<const std::byte*, kSegmentTiles> upcoming_{};
};

}  // namespace

void attend(Context& context, const StepPlan& plan, const AttentionOp& op) {
  const CacheShape& shape = static_cast<const TiledCache&>(*op.cache).shape();
  const int rows_per_band = divide_up(kQueriesPerBand, op.queries.width / (shape.kv_heads * shape.head_dim));
  std::vector<Band> bands;
  for (const StepPlan::Sequence& sequence : plan.sequences) {
    for (int row = 0; row < sequence.chain_rows; row += rows_per_band) {
      bands.push_back({&sequence, sequence.first_row + row, std::min(rows_per_band, sequence.chain_rows - row)});
    }
  }
  // Head by head, so that a long prompt's bands find the head's keys and values still in cache.
  const auto count = static_cast<int>(bands.size());
  context.pool.run(count * shape.kv_heads, [&](int task, int thread) {
    const Band& band = bands[task % count];
    const int head = task / count;
    BandAttention(context, thread, plan, op, band, head).run();
    const StepPlan::Sequence& sequence = *band.sequence;
    if (band.first_row + band.rows < sequence.first_row + sequence.chain_rows) return;
    for (int row = band.first_row + band.rows; row < sequence.first_row + sequence.rows; ++row) {
      BandAttention(context, thread, plan, op, {&sequence, row, 1}, head).run();
    }
  });
}

}  // namespace outrider::cpu
