#pragma once

#include <span>

#include "parallel/rank.h"

namespace outrider {

// Consecutive rows of a pass that are image tokens, and where their features lie in the tower's cache.
struct ImageRun {
  int row = 0;
  int feature = 0;
  int count = 0;
};

// A token's features are several vectors. The first takes the place of its embedding, and any others are added to the
// inputs of the following layers, which is DeepStack.
struct ImageRows {
  Rows features;
  std::span<const ImageRun> runs;

  void apply(Rank& rank, int layer, Rows residual) const {
    if (layer * residual.width >= features.width) return;
    const Rows own = features.columns(layer * residual.width, residual.width);
    for (const auto& [row, feature, count] : runs)
      rank.run(CopyOp{own.slice(feature, count), residual.slice(row, count), layer > 0});
  }
};

}  // namespace outrider
