#pragma once

#include <emulator/hooks.h>

#include <cstring>

#define EMULATOR_SITE emulator::Site site = emulator::Site::here()

namespace emulator {

template <typename T>
T shuffle_value(Shuffle kind, unsigned mask, T value, int operand, int width, Site site) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t));
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = shuffle(kind, mask, bits, operand, width, site);
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

}  // namespace emulator

inline void __syncthreads(EMULATOR_SITE) { emulator::synchronize_block(false, site); }
inline int __syncthreads_count(int predicate, EMULATOR_SITE) { return emulator::synchronize_block(predicate, site); }
inline int __syncthreads_or(int predicate, EMULATOR_SITE) { return emulator::synchronize_block(predicate, site) != 0; }
inline int __syncthreads_and(int predicate, EMULATOR_SITE) {
  return emulator::synchronize_block(!predicate, site) == 0;
}
inline void __syncwarp(unsigned mask = ~0U, EMULATOR_SITE) { emulator::synchronize_warp(mask, site); }
[[noreturn]] inline void __trap(EMULATOR_SITE) { emulator::trap(site); }

inline unsigned __ballot_sync(unsigned mask, int predicate, EMULATOR_SITE) {
  return emulator::ballot(mask, predicate, site);
}
inline int __any_sync(unsigned mask, int predicate, EMULATOR_SITE) {
  return emulator::ballot(mask, predicate, site) != 0;
}
inline int __all_sync(unsigned mask, int predicate, EMULATOR_SITE) {
  return emulator::ballot(mask, !predicate, site) == 0;
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize, EMULATOR_SITE) {
  return emulator::shuffle_value(emulator::Shuffle::kIndex, mask, value, lane, width, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize, EMULATOR_SITE) {
  return emulator::shuffle_value(emulator::Shuffle::kUp, mask, value, static_cast<int>(delta), width, site);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize, EMULATOR_SITE) {
  return emulator::shuffle_value(emulator::Shuffle::kDown, mask, value, static_cast<int>(delta), width, site);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize, EMULATOR_SITE) {
  return emulator::shuffle_value(emulator::Shuffle::kXor, mask, value, lane_mask, width, site);
}
