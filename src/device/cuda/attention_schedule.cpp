#include "device/cuda/attention_schedule.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

namespace outrider::cuda {
namespace {

constexpr int kEndless = std::numeric_limits<int>::max();
// A wave's partial results take 1 MB for each multiprocessor, up to 64 MB. That is work enough to fill the GPU.
constexpr int kPartialFloatsPerMultiprocessor = 256 << 10;
constexpr int kMostPartialFloats = 16 << 20;
// So the counts of arrivals are what limits a wave only if heads are smaller than this.
constexpr int kFloatsPerArrival = 64;

std::int64_t partials_of(std::span<const AttentionRow> rows) {
  std::int64_t partials = 0;
  for (const AttentionRow& row : rows) partials += segments_of(row);
  return partials;
}

int partials_per_wave(const AttentionShape& shape) {
  return std::min(most_partial_floats(shape.multiprocessors) / shape.partial_floats,
                  most_arrivals(shape.multiprocessors)) /
         (shape.kv_heads * shape.group);
}

// The positions that any of the rows sees.
AttentionRow extent_of(std::span<const AttentionRow> rows) {
  return {std::ranges::min(rows, {}, &AttentionRow::begin).begin, std::ranges::max(rows, {}, &AttentionRow::end).end};
}

class Scheduler {
 public:
  Scheduler(const PagedBatch& batch, const AttentionShape& shape)
      : batch_(batch), layout_(batch.layout()), shape_(shape), room_(partials_per_wave(shape)) {
    schedule_.rows.resize(batch.size());
  }

  AttentionSchedule run() && {
    std::vector<ForwardBatch::Sequence> sequences = layout_.sequences;
    std::erase_if(sequences, [](const ForwardBatch::Sequence& sequence) { return sequence.rows == 0; });
    for (const ForwardBatch::Sequence& sequence : sequences) measure(sequence);
    // The longest contexts have the most need of the room for partial results.
    std::ranges::stable_sort(sequences, std::greater(), [this](const ForwardBatch::Sequence& sequence) {
      return schedule_.rows[sequence.first_row].end;
    });
    for (const ForwardBatch::Sequence& sequence : sequences) add_sequence(sequence);
    end_wave();
    return std::move(schedule_);
  }

 private:
  // Rows that find the same token at each position, and where they find it.
  struct Band {
    int first_row;
    int rows;
    int path_begin = AttentionTask::kNoPath;
    int path_rows = 0;
    int path = 0;
  };

  std::span<AttentionRow> rows_at(int first, int count) { return std::span(schedule_.rows).subspan(first, count); }

  void measure(const ForwardBatch::Sequence& sequence) {
    const std::span<AttentionRow> rows = rows_at(sequence.first_row, sequence.rows);
    for (int i = 0; i < sequence.rows; ++i) {
      const int end = batch_.last_seen(sequence.first_row + i, shape_.sight).value + 1;
      const int window = batch_.window_of(sequence.first_row + i, shape_.window, shape_.sight);
      rows[i] = {first_seen(end, batch_.first_visible(sequence.first_row + i, shape_.sight), window),
                 end + sequence.most_shift};
    }
    const std::int64_t blocks = divide_up(sequence.rows * shape_.group, shape_.widest_task) * shape_.kv_heads;
    work_ += blocks * segments_of(extent_of(rows));
  }

  bool is_worth_splitting(const ForwardBatch::Sequence& sequence) {
    const std::span<const AttentionRow> rows = rows_at(sequence.first_row, sequence.rows);
    const std::int64_t segments = segments_of(extent_of(rows));
    if (segments < 2 || segments > room_) return false;
    if (sequence.rows > sequence.chain_rows) return true;  // A tree's rows can then share most segments.
    // Left whole, a task takes span / work_ of the step's time. Another wave is another launch, and for a prompt
    // another reading of its context, so that is only for one which would leave most of the GPU idle.
    const std::int64_t span = segments * shape_.multiprocessors;
    if (partials_ + partials_of(rows) > room_) return span > 2 * work_;
    // Few rows have few partial results, so they are split sooner.
    return (sequence.rows * shape_.group <= shape_.widest_task ? 4 : 2) * span > work_;
  }

  void add_sequence(const ForwardBatch::Sequence& sequence) {
    const std::vector<Band> bands = bands_of(sequence);
    if (!is_worth_splitting(sequence)) {
      for (const Band& band : bands) add_tasks(band, 0, kEndless);
      return;
    }
    const int end_row = sequence.first_row + sequence.rows;
    for (int row = sequence.first_row; row < end_row;) {
      if (partials_ > 0 && partials_ + partials_of(rows_at(row, end_row - row)) > room_) end_wave();
      const int rows = reserve_partials(row, end_row);
      add_segments(bands, row, rows);
      row += rows;
    }
  }

  // A task for each segment, of some of a sequence's rows.
  void add_segments(const std::vector<Band>& bands, int first_row, int rows) {
    const AttentionRow extent = extent_of(rows_at(first_row, rows));
    const int first_fork = std::ranges::min(bands, {}, &Band::path_begin).path_begin;
    for (int first = extent.begin / kSegmentPositions * kSegmentPositions; first < extent.end;
         first += kSegmentPositions) {
      const int end = first + kSegmentPositions;
      if (end <= first_fork) {
        add_tasks({first_row, rows}, first, end);
        continue;
      }
      for (Band band : bands) {
        const int end_row = std::min(band.first_row + band.rows, first_row + rows);
        band.first_row = std::max(band.first_row, first_row);
        band.rows = end_row - band.first_row;
        add_tasks(band, first, end);
      }
    }
  }

  // The chain, and then each branch row.
  std::vector<Band> bands_of(const ForwardBatch::Sequence& sequence) {
    std::vector<int>& paths = schedule_.paths;
    std::vector<Band> bands{{sequence.first_row, sequence.chain_rows}};
    const int chain_end = sequence.first_row + sequence.chain_rows;
    for (int branch = chain_end; branch < sequence.first_row + sequence.rows; ++branch) {
      Band band{.first_row = branch, .rows = 1, .path = static_cast<int>(paths.size())};
      for (int row = branch; row >= chain_end; row = layout_.rows[row].parent) {
        paths.push_back(batch_.cached_position(row).value);
        band.path_begin = layout_.rows[row].position;
        ++band.path_rows;
      }
      std::reverse(paths.begin() + band.path, paths.end());
      bands.push_back(band);
    }
    return bands;
  }

  // Returns for how many of the rows this wave had room. An empty one has room for any row.
  int reserve_partials(int first_row, int end_row) {
    int row = first_row;
    do {
      schedule_.rows[row].partial = std::exchange(partials_, partials_ + segments_of(schedule_.rows[row]));
      ++row;
    } while (row < end_row && partials_ + segments_of(schedule_.rows[row]) <= room_);
    return row - first_row;
  }

  // The longest tasks start first, so that none is left running alone.
  void end_wave() {
    if (tasks_.empty()) return;
    std::ranges::stable_sort(tasks_, std::greater(), [](const AttentionTask& task) { return task.end - task.begin; });
    schedule_.tasks.insert(schedule_.tasks.end(), tasks_.begin(), tasks_.end());
    schedule_.waves.push_back(
        {static_cast<int>(tasks_.size()), std::ranges::max(tasks_, {}, &AttentionTask::queries).queries});
    tasks_.clear();
    schedule_.partials = std::max(schedule_.partials, std::exchange(partials_, 0));
  }

  void add_tasks(const Band& band, int begin, int end) {
    const int end_query = (band.first_row + band.rows) * shape_.group;
    for (int first = band.first_row * shape_.group; first < end_query; first += shape_.widest_task) {
      const int queries = std::min(shape_.widest_task, end_query - first);
      const AttentionRow extent = extent_of({schedule_.rows.data() + first / shape_.group,
                                             schedule_.rows.data() + divide_up(first + queries, shape_.group)});
      const int sequence = batch_.sequence_of(band.first_row);
      const AttentionTask task{.first_query = first,
                               .queries = queries,
                               .begin = std::max(begin, extent.begin),
                               .end = std::min(end, extent.end),
                               .blocks = batch_.table(sequence).blocks,
                               .shift = layout_.sequences[sequence].shift,
                               .path_begin = band.path_begin,
                               .path_rows = band.path_rows,
                               .path = band.path};
      if (task.begin < task.end) tasks_.push_back(task);
    }
  }

  const PagedBatch& batch_;
  const ForwardBatch& layout_;
  const AttentionShape& shape_;
  int room_;               // For a wave's partials.
  std::int64_t work_ = 0;  // The segments that all blocks would read, if nothing were split.
  AttentionSchedule schedule_;
  // Of the current wave.
  std::vector<AttentionTask> tasks_;
  int partials_ = 0;
};

}  // namespace

int most_partial_floats(int multiprocessors) {
  return std::min(multiprocessors * kPartialFloatsPerMultiprocessor, kMostPartialFloats);
}

int most_arrivals(int multiprocessors) { return most_partial_floats(multiprocessors) / kFloatsPerArrival; }

AttentionSchedule schedule_attention(const PagedBatch& batch, const AttentionShape& shape) {
  return Scheduler(batch, shape).run();
}

}  // namespace outrider::cuda
