#include "device/cuda/attention_schedule.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

namespace outrider::cuda {
namespace {

constexpr int kEndless = std::numeric_limits<int>::max();
// 64 MB. A step that would need more has plenty of work without splitting any further.
constexpr std::int64_t kMostPartialFloats = 16 << 20;

int segments_of(const AttentionRow& row) {
  return divide_up(row.end, kSegmentPositions) - row.begin / kSegmentPositions;
}

// The positions that any of the rows sees.
AttentionRow extent_of(std::span<const AttentionRow> rows) {
  return {std::ranges::min(rows, {}, &AttentionRow::begin).begin, std::ranges::max(rows, {}, &AttentionRow::end).end};
}

// The longest start first, so that none is left running alone. Empty tasks then round the count up to one of four in
// each power of two, so that a graph outlasts the growth of the contexts.
void arrange(std::vector<AttentionTask>& tasks) {
  std::ranges::stable_sort(tasks, std::greater(), [](const AttentionTask& task) { return task.end - task.begin; });
  tasks.resize(round_up(tasks.size(), std::max<std::size_t>(std::bit_floor(tasks.size()) / 4, 1)));
}

class Scheduler {
 public:
  Scheduler(const StepPlan& plan, const AttentionShape& shape) : plan_(plan), shape_(shape) {
    schedule_.rows.resize(plan.rows.size());
  }

  AttentionSchedule run() && {
    int tasks = 0;
    for (const StepPlan::Sequence& sequence : plan_.sequences) {
      tasks += divide_up(sequence.rows * shape_.group, shape_.widest_task) * shape_.kv_heads;
    }
    for (const StepPlan::Sequence& sequence : plan_.sequences) {
      if (sequence.rows > 0) add_sequence(sequence, tasks < 2 * shape_.multiprocessors);
    }
    arrange(schedule_.narrow_tasks);
    arrange(schedule_.wide_tasks);
    return std::move(schedule_);
  }

 private:
  // Rows that find the same token at each position, and where they find it.
  struct Band {
    int first_row;
    int rows;
    int blocks;
    int path = 0;
    int path_begin = kEndless;
  };

  void add_sequence(const StepPlan::Sequence& sequence, bool gpu_has_room) {
    const std::span<AttentionRow> rows = std::span(schedule_.rows).subspan(sequence.first_row, sequence.rows);
    for (int i = 0; i < sequence.rows; ++i) {
      const int end = plan_.rows[sequence.first_row + i].position + 1;
      rows[i] = {std::min(end, std::max(sequence.first_position, shape_.window > 0 ? end - shape_.window : 0)), end};
    }
    const std::vector<Band> bands = bands_of(sequence);
    const AttentionRow extent = extent_of(rows);
    // Few rows cannot hide the latency of a long context in one block. A tree's rows can share most segments.
    const bool is_worth_splitting =
        gpu_has_room || sequence.rows * shape_.group <= shape_.widest_task || bands.size() > 1;
    if (segments_of(extent) < 2 || !is_worth_splitting || !reserve_partials(sequence.first_row, rows)) {
      for (const Band& band : bands) add_tasks(band, 0, kEndless);
      return;
    }
    const int first_fork = std::ranges::min(bands, {}, &Band::path_begin).path_begin;
    for (int first = extent.begin / kSegmentPositions * kSegmentPositions; first < extent.end;
         first += kSegmentPositions) {
      const int end = first + kSegmentPositions;
      if (end <= first_fork) {
        add_tasks({sequence.first_row, sequence.rows, bands.front().blocks}, first, end);
      } else {
        for (const Band& band : bands) add_tasks(band, first, end);
      }
    }
  }

  // The chain, and then each branch row.
  std::vector<Band> bands_of(const StepPlan::Sequence& sequence) {
    std::vector<int>& tables = schedule_.tables;
    const auto blocks = static_cast<int>(tables.size());
    tables.insert(tables.end(), sequence.blocks.begin(), sequence.blocks.end());
    std::vector<Band> bands{{sequence.first_row, sequence.chain_rows, blocks}};
    const int chain_end = sequence.first_row + sequence.chain_rows;
    for (int branch = chain_end; branch < sequence.first_row + sequence.rows; ++branch) {
      Band band{branch, 1, blocks, static_cast<int>(tables.size())};
      for (int row = branch; row >= chain_end; row = plan_.rows[row].parent) {
        tables.push_back(plan_.rows[row].slot);
        band.path_begin = plan_.rows[row].position;
      }
      std::reverse(tables.begin() + band.path, tables.end());
      bands.push_back(band);
    }
    return bands;
  }

  // Returns false if there is no room for them.
  bool reserve_partials(int first_row, std::span<AttentionRow> rows) {
    std::int64_t partials = schedule_.partials;
    for (const AttentionRow& row : rows) partials += segments_of(row);
    if (partials * shape_.kv_heads * shape_.group * shape_.partial_floats > kMostPartialFloats) return false;
    for (AttentionRow& row : rows) {
      row.partial = std::exchange(schedule_.partials, schedule_.partials + segments_of(row));
      schedule_.split_rows.push_back(first_row++);
    }
    return true;
  }

  void add_tasks(const Band& band, int begin, int end) {
    const int end_query = (band.first_row + band.rows) * shape_.group;
    for (int first = band.first_row * shape_.group; first < end_query; first += shape_.widest_task) {
      const int queries = std::min(shape_.widest_task, end_query - first);
      const AttentionRow extent = extent_of({schedule_.rows.data() + first / shape_.group,
                                             schedule_.rows.data() + divide_up(first + queries, shape_.group)});
      const AttentionTask task{
          first,     queries,        std::max(begin, extent.begin), std::min(end, extent.end), band.blocks,
          band.path, band.path_begin};
      if (task.begin < task.end) (queries <= kTile ? schedule_.narrow_tasks : schedule_.wide_tasks).push_back(task);
    }
  }

  const StepPlan& plan_;
  const AttentionShape& shape_;
  AttentionSchedule schedule_;
};

}  // namespace

AttentionSchedule schedule_attention(const StepPlan& plan, const AttentionShape& shape) {
  return Scheduler(plan, shape).run();
}

}  // namespace outrider::cuda
