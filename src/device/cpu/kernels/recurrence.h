#pragma once

#include "device/cpu/kernels/elementwise.h"

// A head's matrix lies in strips of a few vectors of values, each of which runs along the keys' features. A strip stays
// in the first-level cache for many rows, and its lanes never meet, so each sum takes the features in order.
namespace outrider::cpu::OUTRIDER_ISA {

inline constexpr int kStripVectors = smaller(4, 32 / kLanes);
inline constexpr int kStripWidth = kStripVectors * kLanes;

struct StripRow {
  Floats vectors[kStripVectors];
};

// What a strip holds under a row's key and query.
struct StripReading {
  StripRow recalled;
  StripRow answer;
};

// One pass over a strip does the update of one step, the reading of the next, or both.
template <bool Updates, bool Reads, bool Recalls>
OUTRIDER_INLINE StripReading pass_strip(const ScanStep& written, const StripRow& write, const ScanStep& read,
                                        std::ptrdiff_t offset, int key_dim) {
  const float* source = (Updates ? written.source : read.source) + offset;
  float* target = Updates ? written.target + offset : nullptr;
  const float* written_key = written.key;
  const float* key = read.key;
  const float* query = read.query;
  const Floats decay = splat(written.decay);
  StripReading sums{};
  for (int feature = 0; feature < key_dim; ++feature) {
    const std::ptrdiff_t at = std::ptrdiff_t{feature} * kStripWidth;
    OUTRIDER_UNROLL
    for (int i = 0; i < kStripVectors; ++i) {
      const std::ptrdiff_t place = at + std::ptrdiff_t{i} * kLanes;
      Floats state = load(source + place);
      if constexpr (Updates) {
        state = multiply_add(splat(written_key[feature]), write.vectors[i], state * decay);
        store(target + place, state);
      }
      // The last pass over a strip has nothing to wait for, so it fetches the next.
      if (!Reads && i * kLanes % 16 == 0) __builtin_prefetch(source + place + std::ptrdiff_t{key_dim} * kStripWidth);
      if constexpr (Reads) sums.answer.vectors[i] = multiply_add(splat(query[feature]), state, sums.answer.vectors[i]);
      if constexpr (Reads && Recalls)
        sums.recalled.vectors[i] = multiply_add(splat(key[feature]), state, sums.recalled.vectors[i]);
    }
  }
  return sums;
}

// The output follows from the state before the step, so a row that leads nowhere need not update it.
OUTRIDER_INLINE StripRow finish_step(const ScanStep& step, const StripReading& sums, const HeadScan& scan, int column) {
  StripRow write{};
  for (int i = 0; i < kStripVectors && column < scan.value_dim; ++i, column += kLanes) {
    const int left = scan.value_dim - column;
    const Floats value = load_up_to(step.value + column, left);
    if (step.query == nullptr) {
      write.vectors[i] = value;
      continue;
    }
    write.vectors[i] = step.strength * (value - step.recall * sums.recalled.vectors[i]);
    store_up_to(step.output + column, left,
                step.carry * sums.answer.vectors[i] + step.overlap * write.vectors[i] + scan.skip * value);
    if (step.record != nullptr) store_up_to(step.record + column, left, write.vectors[i]);
  }
  return write;
}

template <bool Recalls>
void scan_strip(const HeadScan& scan, int column) {
  const std::ptrdiff_t offset = std::ptrdiff_t{column} * scan.key_dim;
  StripReading sums{};
  bool is_read = false;
  for (const ScanStep* step = scan.steps; step != scan.steps + scan.count; ++step) {
    if (!is_read && step->query != nullptr)
      sums = pass_strip<false, true, Recalls>(*step, {}, *step, offset, scan.key_dim);
    const StripRow write = finish_step(*step, sums, scan, column);
    const ScanStep* next = step + 1;
    is_read = next != scan.steps + scan.count && next->query != nullptr && next->source == step->target;
    if (is_read) {
      sums = pass_strip<true, true, Recalls>(*step, write, *next, offset, scan.key_dim);
    } else if (step->target != nullptr) {
      pass_strip<true, false, Recalls>(*step, write, *step, offset, scan.key_dim);
    }
    if (step->copy != nullptr)
      __builtin_memcpy(step->copy + offset, step->target + offset, sizeof(StripRow) * scan.key_dim);
  }
}

inline void scan_head(const HeadScan& scan) {
  for (int column = 0; column < scan.value_dim; column += kStripWidth)
    scan.recalls ? scan_strip<true>(scan, column) : scan_strip<false>(scan, column);
}

inline PairProducts pair_products(const float* query, const float* key, int count) {
  Floats queries{};
  Floats keys{};
  Floats both{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats q = load_up_to(query + i, count - i);
    const Floats k = load_up_to(key + i, count - i);
    queries = multiply_add(q, q, queries);
    keys = multiply_add(k, k, keys);
    both = multiply_add(q, k, both);
  }
  return {sum_of_lanes(queries), sum_of_lanes(keys), sum_of_lanes(both)};
}

inline void convolve(const RowConvolution& row) {
  for (int i = 0; i < row.channels; i += kLanes) {
    const int left = row.channels - i;
    Floats sum = row.bias != nullptr ? load_up_to(row.bias + i, left) : Floats{};
    for (int tap = 0; tap < row.taps; ++tap)
      sum = multiply_add(load_up_to(row.weights + tap * row.tap_stride + i, left),
                         load_up_to(row.inputs[tap] + i, left), sum);
    store_up_to(row.output + i, left, activated(sum, row.activation));
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
