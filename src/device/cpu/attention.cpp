#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "device/cpu/attention_plan.h"
#include "device/cpu/operations.h"
#include "device/cpu/tiled_cache.h"

namespace outrider::cpu {
namespace {

// Query rows that share one pass over a head's keys and values. Many threads get short bands of a
// prompt, and so enough of them.
constexpr int kMostBandQueries = 96;
constexpr int kFewestBandQueries = 24;
constexpr int kUnitsPerThread = 6;
// Beyond this, storing each segment's sums costs more than uneven tasks do.
constexpr std::size_t kMostPartialBytes = 64 << 20;

// A band for one key head.
struct Unit {
  const Band* band;
  int head;
};

std::size_t partial_floats(int queries, const TiledCache& cache) {
  return round_up(static_cast<std::size_t>(queries) * (cache.depth() + 2), std::size_t{kDepthAlignment});
}

// The attention of one band, for the query heads that share one key head.
class BandAttention {
 public:
  // `carried` has room for the running sums of every head of every row.
  BandAttention(Context& context, int thread, const AttentionOp& op, Unit unit, float* carried)
      : kernels_(context.kernels),
        format_(context.format(static_cast<const TiledCache&>(*op.cache).shape().dtype)),
        scratch_(context.per_thread[thread]),
        batch_(*op.batch),
        op_(op),
        cache_(static_cast<const TiledCache&>(*op.cache)),
        band_(*unit.band),
        sequence_(batch_.layout().sequences[batch_.sequence_of(band_.rows.front())]),
        table_(batch_.table(batch_.sequence_of(band_.rows.front()))),
        carried_(carried),
        head_(unit.head),
        head_dim_(cache_.shape().head_dim),
        group_(op.queries.width / (cache_.shape().kv_heads * head_dim_)),
        queries_(static_cast<int>(band_.rows.size()) * group_),
        end_(std::min(end_of(queries_ - 1), band_.end_segment * kSegmentPositions)) {}

  void run_whole() {
    const std::size_t size = partial_floats(queries_, cache_);
    auto* memory = scratch_.floats.reserve<float>(2 * size);
    pack_queries();
    const PartialAttention sum = begin_sum(memory);
    for (int segment = band_.first_segment; segment < band_.end_segment; ++segment) {
      run_segment(segment, memory + size);
      kernels_.merge(partial_at(memory + size), queries_, cache_.depth(), sum);
    }
    end_sum(sum);
  }

  // The same sums, shared among tasks: each runs some segments into `partials`, and the last merges all in order.
  void run_segments(int first, int end, float* partials) {
    pack_queries();
    for (int segment = first; segment < end; ++segment) {
      run_segment(segment, partials + (segment - band_.first_segment) * partial_floats(queries_, cache_));
    }
  }

  void merge_segments(float* partials) {
    const std::size_t size = partial_floats(queries_, cache_);
    const PartialAttention sum = begin_sum(scratch_.floats.reserve<float>(size));
    for (int segment = band_.first_segment; segment < band_.end_segment; ++segment, partials += size) {
      kernels_.merge(partial_at(partials), queries_, cache_.depth(), sum);
    }
    end_sum(sum);
  }

  std::size_t all_partial_floats() const {
    return (band_.end_segment - band_.first_segment) * partial_floats(queries_, cache_);
  }

 private:
  int position_of(int row) const { return batch_.positions().values[row].resolve(batch_.futures()); }
  int slot_of(int position) const { return table_.slot_of(op_.group, position); }
  int row_of(int query) const { return band_.rows[query / group_]; }
  int head_of(int query) const { return head_ * group_ + query % group_; }
  int end_of(int query) const { return batch_.last_seen(row_of(query), op_.sight).resolve(batch_.futures()) + 1; }
  int begin_of(int query) const {
    const int window = batch_.window_of(row_of(query), op_.window, op_.sight);
    return std::max(batch_.first_visible(row_of(query), op_.sight), window > 0 ? end_of(query) - window : 0);
  }

  PartialAttention partial_at(float* memory) const {
    float* totals = memory + std::ptrdiff_t{queries_} * cache_.depth();
    return {totals + queries_, totals, memory};
  }

  // Its outputs, its total and its maximum.
  float* carried_for(int query) const {
    const std::ptrdiff_t heads = op_.queries.width / head_dim_;
    return carried_ + (row_of(query) * heads + head_of(query)) * (cache_.depth() + 2);
  }

  PartialAttention begin_sum(float* memory) const {
    const PartialAttention sum = partial_at(memory);
    const std::ptrdiff_t depth = cache_.depth();
    std::fill_n(memory, partial_floats(queries_, cache_), 0.0F);
    for (int query = 0; band_.resumes && query < queries_; ++query) {
      const float* carried = carried_for(query);
      std::copy_n(carried, depth, sum.outputs + query * depth);
      sum.totals[query] = carried[depth];
      sum.maxima[query] = carried[depth + 1];
    }
    return sum;
  }

  void end_sum(const PartialAttention& sum) const {
    if (band_.is_last) return write_outputs(sum);
    const std::ptrdiff_t depth = cache_.depth();
    for (int query = 0; query < queries_; ++query) {
      float* carried = carried_for(query);
      std::copy_n(sum.outputs + query * depth, depth, carried);
      carried[depth] = sum.totals[query];
      carried[depth + 1] = sum.maxima[query];
    }
  }

  void pack_queries() {
    const std::size_t query_bytes = static_cast<std::size_t>(cache_.depth()) * format_.input_size;
    const std::size_t padded_bytes = cache_.depth() * sizeof(float);
    packed_ =
        scratch_.bytes.reserve<std::byte>(padded_bytes + queries_ * (query_bytes + sizeof(float) + 2 * sizeof(int)));
    auto* padded = reinterpret_cast<float*>(packed_ + queries_ * query_bytes);
    scales_ = padded + cache_.depth();
    begins_ = reinterpret_cast<int*>(scales_ + queries_);
    std::fill(padded + head_dim_, padded + cache_.depth(), 0.0F);
    for (int query = 0; query < queries_; ++query) {
      std::copy_n(features_of(op_.queries, query, head_dim_), head_dim_, padded);
      scales_[query] = op_.scale * format_.to_query(padded, cache_.depth(), packed_ + query * query_bytes);
      begins_[query] = begin_of(query);
      begins_[queries_ + query] = end_of(query);
    }
  }

  void run_segment(int segment, float* partial) {
    const int first = segment * kSegmentPositions;
    const int begin = std::max(begins_[0], first);
    locate_tiles(first, begin);
    if (cache_.shape().latent_dim > 0) expand_tiles(begin - first, std::min(end_ - first, kSegmentPositions));
    format_.attend({packed_, queries_, cache_.depth(), scales_, begins_, begins_ + queries_, first, tiles_.data(),
                    upcoming_.data(), cache_.tile_bytes(), partial_at(partial), op_.cap,
                    cache_.halves() > 1 ? cache_.half_stride() : 0});
  }

  void write_outputs(const PartialAttention& sum) const {
    const int size = cache_.shape().value_dim();
    for (int query = 0; query < queries_; ++query) {
      const float* output = sum.outputs + std::ptrdiff_t{query} * cache_.depth();
      const float sink = op_.sinks != nullptr ? std::exp(op_.sinks[head_of(query)] - sum.maxima[query]) : 0;
      const float inverse = 1 / (sum.totals[query] + sink);
      std::transform(output, output + size, features_of(op_.output, query, size),
                     [inverse](float value) { return value * inverse; });
    }
  }

  float* features_of(Rows rows, int query, int size) const {
    return rows.row(row_of(query)) + std::ptrdiff_t{head_of(query)} * size;
  }

  bool has_whole_tiles() const { return table_.block_size % kTileSlots == 0; }
  const std::byte* tile_at(int position, int head) const { return cache_.tile(op_.layer, head, slot_of(position)); }

  // Points at the segment's tiles where they lie in the cache, and builds a copy of any that lies in pieces.
  void locate_tiles(int first, int begin) {
    const int end = std::min(end_, first + kSegmentPositions);
    const int next_head = std::min(head_ + 1, cache_.shape().kv_heads - 1);
    for (int position = begin / kTileSlots * kTileSlots; position < end; position += kTileSlots) {
      const int index = (position - first) / kTileSlots;
      tiles_[index] = tile_at(position, head_);
      // After this head's last segment comes the next head's first.
      const int ahead = position + kSegmentPositions;
      upcoming_[index] = ahead < end_ ? tile_at(ahead, head_)
                                      : tile_at(band_.first_segment * kSegmentPositions + position - first, next_head);
      for (int at = std::max(position, begin); !has_whole_tiles() && at < std::min(position + kTileSlots, end); ++at) {
        place(slot_of(at), at - first);
      }
    }
    // A branch and its ancestors are put in order of position, so that they are summed as a chain would be.
    const int chain_end = sequence_.first_row + sequence_.chain_rows;
    for (int row = band_.rows.front(); row >= chain_end; row = batch_.layout().rows[row].parent) {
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
    // A tile of small blocks holds other sequences' too, which another thread may be restoring.
    for (std::size_t half = 0; tiles_[index] != copy && half < bytes; half += cache_.half_stride())
      has_whole_tiles() ? std::memcpy(copy + half, tiles_[index] + half, cache_.tile_bytes())
                        : std::memset(copy + half, 0, cache_.tile_bytes());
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
  const Band& band_;
  const ForwardBatch::Sequence& sequence_;  // Of the first row.
  BlockTableView table_;
  float* carried_;
  int head_;
  int head_dim_;
  int group_;
  int queries_;
  int end_;
  std::byte* packed_ = nullptr;
  float* scales_ = nullptr;
  int* begins_ = nullptr;  // For each query, and then the ends.
  std::array<const std::byte*, kSegmentTiles> tiles_{};
  std::array<const std::byte*, kSegmentTiles> upcoming_{};
};

// For few units with long contexts, which could not occupy the threads whole.
void attend_in_pieces(Context& context, const AttentionOp& op, std::span<const Unit> units, float* carried) {
  struct Progress {
    std::size_t offset = 0;  // Of its partial sums.
    std::atomic<int> unfinished = 0;
  };
  struct Piece {
    int unit;
    int first_segment;
    int end_segment;
  };
  const auto attention_of = [&](int unit, int thread) {
    return BandAttention(context, thread, op, units[unit], carried);
  };
  const int cuts = divide_up(context.pool.threads() * kUnitsPerThread, static_cast<int>(units.size()));
  std::vector<Progress> progress(units.size());
  std::vector<Piece> pieces;
  std::size_t floats = 0;
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    const Band& band = *units[unit].band;
    progress[unit].offset = std::exchange(floats, floats + attention_of(unit, 0).all_partial_floats());
    const int length = divide_up(band.end_segment - band.first_segment, cuts);
    for (int first = band.first_segment; first < band.end_segment; first += length) {
      pieces.push_back({unit, first, std::min(first + length, band.end_segment)});
      ++progress[unit].unfinished;
    }
  }
  auto* partials = context.shared.reserve<float>(floats);
  context.pool.run(static_cast<int>(pieces.size()), [&](int task, int thread) {
    const auto [unit, first, end] = pieces[task];
    BandAttention attention = attention_of(unit, thread);
    attention.run_segments(first, end, partials + progress[unit].offset);
    if (--progress[unit].unfinished == 0) attention.merge_segments(partials + progress[unit].offset);
  });
}

std::size_t partial_bytes(const AttentionOp& op, std::span<const Band> bands) {
  std::size_t rows = 0;
  for (const Band& band : bands) rows += band.rows.size() * (band.end_segment - band.first_segment);
  return rows * op.queries.width * sizeof(float);
}

// In this order, a sequence's later bands find the head's keys and values still in cache.
std::vector<Unit> units_of(const AttentionOp& op, std::span<const Band> bands, int kv_heads) {
  const auto sequence_of = [&](const Band& band) { return op.batch->sequence_of(band.rows.front()); };
  std::vector<Unit> units;
  for (auto first = bands.begin(); first != bands.end();) {
    const auto end =
        std::find_if(first, bands.end(), [&](const Band& band) { return sequence_of(band) != sequence_of(*first); });
    for (int head = 0; head < kv_heads; ++head) {
      for (const Band& band : std::span(first, end)) units.push_back({&band, head});
    }
    first = end;
  }
  return units;
}

}  // namespace

void run(Context& context, const AttentionOp& op) {
  const auto& cache = static_cast<const TiledCache&>(*op.cache);
  const int heads = op.queries.width / cache.shape().head_dim;
  const int threads = context.pool.threads();
  const int band_queries =
      std::clamp(op.queries.count * heads / (threads * kUnitsPerThread) / kFewestBandQueries * kFewestBandQueries,
                 threads > cache.shape().kv_heads ? kFewestBandQueries : kMostBandQueries, kMostBandQueries);
  const int group = heads / cache.shape().kv_heads;
  const auto stages = plan_attention(op, divide_up(band_queries, group), divide_up(kMostBandQueries, group));
  auto* carried =
      stages.size() > 1 ? context.carried.reserve<float>(partial_floats(op.queries.count * heads, cache)) : nullptr;
  for (const std::vector<Band>& bands : stages) {
    const std::vector<Unit> units = units_of(op, bands, cache.shape().kv_heads);
    if (std::ssize(units) >= threads * (partial_bytes(op, bands) > kMostPartialBytes ? 1 : kUnitsPerThread)) {
      context.pool.run(static_cast<int>(units.size()), [&](int task, int thread) {
        BandAttention(context, thread, op, units[task], carried).run_whole();
      });
    } else if (!units.empty()) {
      attend_in_pieces(context, op, units, carried);
    }
  }
}

}  // namespace outrider::cpu
