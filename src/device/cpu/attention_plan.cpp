#include "device/cpu/attention_plan.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <span>

#include "base/rounding.h"
#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu {
namespace {

class Planner {
 public:
  Planner(const AttentionOp& op, int own_rows, int shared_rows)
      : op_(op), batch_(*op.batch), own_rows_(own_rows), shared_rows_(shared_rows) {}

  std::vector<std::vector<Band>> plan() {
    std::vector<Band> bands;
    for (const ForwardBatch::Sequence& sequence : batch_.layout().sequences) {
      for (int row = 0; row < sequence.rows; row += static_cast<int>(bands.back().rows.size()))
        bands.push_back(own_band(sequence, row));
    }
    std::vector<Band*> sharers;
    for (Band& band : bands) {
      if (op_.window == 0 && op_.sight.radius == 0 &&
          (std::ssize(band.rows) < own_rows_ || sequence_of(band).rows < shared_rows_))
        sharers.push_back(&band);
    }
    share(sharers, 0);
    stages_.push_back(std::move(bands));
    return std::move(stages_);
  }

 private:
  int last_seen(int row) const { return batch_.last_seen(row, op_.sight).resolve(batch_.futures()); }
  int index_of(const Band& band) const { return batch_.sequence_of(band.rows.front()); }
  const ForwardBatch::Sequence& sequence_of(const Band& band) const {
    return batch_.layout().sequences[index_of(band)];
  }

  Band own_band(const ForwardBatch::Sequence& sequence, int row) const {
    Band band{.rows = std::vector<int>(std::clamp(sequence.chain_rows - row, 1, own_rows_))};
    std::iota(band.rows.begin(), band.rows.end(), sequence.first_row + row);
    const int window = batch_.window_of(band.rows.front(), op_.window, op_.sight);
    const int window_start = window > 0 ? last_seen(band.rows.front()) + 1 - window : 0;
    band.first_segment = std::max(batch_.first_visible(band.rows.front(), op_.sight), window_start) / kSegmentPositions;
    band.end_segment = last_seen(band.rows.back()) / kSegmentPositions + 1;
    return band;
  }

  // Whether its next segment ends before any row of this step stops seeing.
  bool can_share(const Band& band) const {
    return band.first_segment < last_seen(sequence_of(band).first_row) / kSegmentPositions;
  }

  // By what they see of their next segments.
  std::strong_ordering compare(const Band& a, const Band& b) const {
    auto order = std::pair(a.first_segment, sequence_of(a).first_position) <=>
                 std::pair(b.first_segment, sequence_of(b).first_position);
    const BlockTableView& left = batch_.table(index_of(a));
    const BlockTableView& right = batch_.table(index_of(b));
    const int first = a.first_segment * kSegmentPositions;
    for (int position = first - first % left.block_size; std::is_eq(order) && position < first + kSegmentPositions;
         position += left.block_size) {
      order = left.slot_of(op_.group, position) <=> right.slot_of(op_.group, position);
    }
    return order;
  }

  // Takes from `bands` the segments that some of them have in common, for this stage and later ones.
  void share(std::vector<Band*> bands, std::size_t stage) {
    std::erase_if(bands, [&](const Band* band) { return !can_share(*band); });
    const auto is_before = [&](const Band* a, const Band* b) { return std::is_lt(compare(*a, *b)); };
    std::ranges::stable_sort(bands, is_before);
    for (auto first = bands.begin(); first != bands.end();) {
      const auto end = std::upper_bound(first, bands.end(), *first, is_before);
      if (end - first > 1) {
        add_common_bands({first, end}, stage);
        share({first, end}, stage + 1);
      }
      first = end;
    }
  }

  void add_common_bands(std::span<Band* const> group, std::size_t stage) {
    const Band& leader = *group.front();
    Band common{.first_segment = leader.first_segment, .resumes = leader.resumes, .is_last = false};
    std::vector<int> rows;
    for (Band* band : group) {
      rows.insert(rows.end(), band->rows.begin(), band->rows.end());
      band->resumes = true;
    }
    const auto follows = [&](const Band* band) { return can_share(*band) && std::is_eq(compare(*band, leader)); };
    do {
      for (Band* band : group) ++band->first_segment;
    } while (std::ranges::all_of(group, follows));
    common.end_segment = leader.first_segment;

    stages_.resize(std::max(stages_.size(), stage + 1));
    const std::ptrdiff_t count = std::ssize(rows);
    const auto parts = divide_up<std::ptrdiff_t>(count, shared_rows_);
    for (std::ptrdiff_t part = 0; part < parts; ++part) {
      common.rows.assign(rows.begin() + count * part / parts, rows.begin() + count * (part + 1) / parts);
      stages_[stage].push_back(common);
    }
  }

  const AttentionOp& op_;
  const PagedBatch& batch_;
  int own_rows_;
  int shared_rows_;
  std::vector<std::vector<Band>> stages_;
};

}  // namespace

std::vector<std::vector<Band>> plan_attention(const AttentionOp& op, int own_rows, int shared_rows) {
  return Planner(op, own_rows, shared_rows).plan();
}

}  // namespace outrider::cpu
