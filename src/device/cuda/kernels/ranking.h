#pragma once

#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/selection.h"

// Orders a row's scores without sorting them. The whole block must call each function that takes a row.
namespace outrider::cuda {

using Mass = unsigned long long;
// A score and its column in one integer. Larger is better, and so is the lower column among equal scores.
using Rank = unsigned long long;

inline constexpr int kDigitBits = 11;
inline constexpr int kBuckets = 1 << kDigitBits;
inline constexpr int kRankDigits = 5;
inline constexpr int kScoreDigits = 3;  // The leading ones, which hold all of the score and none of the column.
inline constexpr int kColumnBits = kRankDigits * kDigitBits - 32;
inline constexpr unsigned kColumnMask = (1U << kColumnBits) - 1;
static_assert(kMostColumns < 1 << (kRankDigits - kScoreDigits) * kDigitBits);

__device__ __forceinline__ Rank rank_of(float score, int column) {
  const unsigned bits = __float_as_uint(score == 0 ? 0.0F : score);
  return Rank{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << kColumnBits | (kColumnMask - column);
}

__device__ __forceinline__ int column_of(Rank rank) { return static_cast<int>(kColumnMask - (rank & kColumnMask)); }

__device__ __forceinline__ float score_of(Rank rank) {
  const auto bits = static_cast<unsigned>(rank >> kColumnBits);
  return __uint_as_float(bits >> 31 != 0 ? bits & 0x7fffffff : ~bits);
}

__device__ __forceinline__ Mass mass_of(float weight) { return static_cast<Mass>(weight * kMassOfOne); }

struct ScoreRow {
  const float* scores;
  int width;

  // Calls visit(column, score) for this thread's share.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    for_each_value(width, [this](int column) { return scores[column]; }, visit);
  }

  template <typename Term>
  __device__ __forceinline__ Mass sum(const Term& term) const {
    Mass total = 0;
    for_each([&](int column, float score) { total += term(column, score); });
    return reduce_block(total, Add{});
  }

  template <typename Term>
  __device__ __forceinline__ Rank best(const Term& term) const {
    Rank found = 0;
    for_each([&](int column, float score) { found = Larger{}(found, term(column, score)); });
    return reduce_block(found, Larger{});
  }

  __device__ __forceinline__ Rank best() const {
    return best([](int column, float score) { return rank_of(score, column); });
  }
};

// In shared memory, after what reductions use. Masses are kept in halves, as 64-bit additions are not atomic there
// without a loop.
struct Histogram {
  unsigned low[kBuckets];
  unsigned high[kBuckets];
  Mass still_needed;
  int bucket;

  __device__ __forceinline__ Mass at(int index) const { return Mass{high[index]} << 32 | low[index]; }

  __device__ __forceinline__ void add(int index, Mass mass) {
    const auto part = static_cast<unsigned>(mass);
    const unsigned carry = atomicAdd(&low[index], part) + part < part ? 1 : 0;
    if (const unsigned rest = static_cast<unsigned>(mass >> 32) + carry; rest != 0) atomicAdd(&high[index], rest);
  }

  // One warp finds the bucket in which the mass from the top reaches `needed`. Each lane takes a run of buckets.
  __device__ __forceinline__ void find(Mass needed) {
    constexpr int kRun = kBuckets / kWarp;
    const int top = kBuckets - 1 - lane_index() * kRun;
    Mass own = 0;
    for (int i = 0; i < kRun; ++i) own += at(top - (i + lane_index()) % kRun);  // Staggered over the banks.
    Mass through = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const Mass above = __shfl_up_sync(kAllLanes, through, distance);
      if (lane_index() >= distance) through += above;
    }
    if (through < needed || through - own >= needed) return;
    needed -= through - own;
    int index = top;
    for (; at(index) < needed; --index) needed -= at(index);
    bucket = index;
    still_needed = needed;
  }
};

inline constexpr int kRankingBytes = kReductionBytes + sizeof(Histogram);

// The highest rank that has `needed` of the mass at or above it, found digit by digit. That must be positive and no
// more than there is. With kScoreDigits, equal scores stay together.
template <typename MassOf>
__device__ __forceinline__ Rank find_boundary(const ScoreRow& row, Mass needed, int digits, const MassOf& mass_at) {
  Histogram& histogram = *shared_at<Histogram>(kReductionBytes);
  Rank prefix = 0;
  int shift = kRankDigits * kDigitBits;
  for (int digit = 0; digit < digits; ++digit) {
    shift -= kDigitBits;
    for (int i = thread_index(); i < kBuckets; i += block_threads()) histogram.low[i] = histogram.high[i] = 0;
    __syncthreads();
    row.for_each([&](int column, float score) {
      const Rank leading = rank_of(score, column) >> shift;
      if (leading >> kDigitBits != prefix) return;
      if (const Mass mass = mass_at(column, score); mass != 0) histogram.add(leading % kBuckets, mass);
    });
    __syncthreads();
    if (warp_index() == 0) histogram.find(needed);
    __syncthreads();
    prefix = prefix << kDigitBits | histogram.bucket;
    needed = histogram.still_needed;
  }
  return prefix << shift;
}

__device__ __forceinline__ Rank find_nth_best(const ScoreRow& row, int count, int digits) {
  return find_boundary(row, count, digits, [](int /*column*/, float /*score*/) { return Mass{1}; });
}

}  // namespace outrider::cuda
