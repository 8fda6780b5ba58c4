#include "device/cpu/linear_tasks.h"

#include <algorithm>

#include "base/rounding.h"
#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu {
namespace {

// Enough tasks that the last one leaves the other threads idle only briefly.
constexpr int kTasksPerThread = 8;
// Fewer row tiles than this would not hide the fetching of a panel. Half as many still beat idle threads.
constexpr int kFewestTilesPerTask = 6;

}  // namespace

LinearTasks::LinearTasks(const Shape& shape, int threads, int products)
    : shape_(shape), runs_(std::min(divide_up(threads, products), shape.panels)), band_(shape.rows) {
  const int wanted = divide_up(threads * kTasksPerThread, products);
  span_ = std::clamp(shape.panels / wanted, 1, kOutputsPerTask / shape.panel_width);
  if (shape.rows <= kStreamedRows) {
    spans_ = runs_ * divide_up(shape.panels, runs_ * span_);
    return;
  }
  spans_ = divide_up(shape.panels, span_);
  const int tiles = divide_up(shape.rows, shape.tile_rows);
  const int fewest_tiles = spans_ * products < 2 * threads ? kFewestTilesPerTask / 2 : kFewestTilesPerTask;
  band_ = divide_up(tiles, std::clamp(tiles / fewest_tiles, 1, divide_up(wanted, spans_))) * shape.tile_rows;
  bands_ = divide_up(shape.rows, band_);
}

LinearTasks::Task LinearTasks::operator[](int index) const {
  if (shape_.rows > kStreamedRows) {
    const int panel = index / bands_ * span_;
    const int row = index % bands_ * band_;
    return {panel, std::min(span_, shape_.panels - panel), 1, row, std::min(band_, shape_.rows - row)};
  }
  // Streams lie as far apart as the run allows, and each goes on in the next task.
  const int stride = spans_ / runs_;
  const int run = index / stride;
  const int panel = divide_up(shape_.panels * run, runs_) + index % stride;
  return {panel, divide_up(divide_up(shape_.panels * (run + 1), runs_) - panel, stride), stride, 0, shape_.rows};
}

}  // namespace outrider::cpu
