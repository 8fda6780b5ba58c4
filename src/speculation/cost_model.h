#pragma once

#include <array>

#include "models/layers/pass_size.h"

namespace outrider {

// The size of one pass over some sequences.
struct Work {
  double rows = 0;
  double logit_rows = 0;
  double cached_tokens = 0;  // Read from the cache: once for each sequence, however many rows it has.
  double pairs = 0;          // Of a row and a token that it attends to.
  double sequences = 0;
  double head_share = 1;  // Of the head, that is read.

  // `count` rows that bring a sequence to `length` tokens.
  void add_sequence(int count, int length, int logits) {
    ++sequences;
    rows += count;
    logit_rows += logits;
    cached_tokens += length;
    pairs += count * (length - (count - 1) / 2.0);
  }

  void add_draft_row(int length) {
    ++rows;
    ++logit_rows;
    pairs += length;
  }
};

// Learns how long a model's passes take on this machine, as they happen.
//
// The shape is a roofline with a rounded corner: the weights and the cache each take about the longer of their reading
// time and their arithmetic time. A table of timings would go stale in the sizes not being run, and on a shared machine
// that makes the cost of one more row meaningless. Here a Kalman filter fits five numbers, and every pass updates all.
class CostModel {
 public:
  explicit CostModel(const PassSize& size);

  double seconds(const Work& work) const { return predict(logs_, work); }
  void observe(const Work& work, double seconds);

 private:
  enum Parameter : std::uint8_t { kWeightByte, kWeightOperation, kCacheByte, kCacheOperation, kCorner, kParameters };
  using Vector = std::array<double, kParameters>;

  double predict(const Vector& logs, const Work& work) const;
  void let_drift();

  PassSize size_;
  Vector logs_;  // Of the seconds per unit, and of the corner's sharpness less one.
  std::array<Vector, kParameters> covariance_{};
};

}  // namespace outrider
