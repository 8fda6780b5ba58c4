#pragma once

#include <cstddef>

#include "base/error.h"

namespace outrider::tokenization {

// Steps that each double a text would exhaust any memory. Real ones lengthen it the most by NFKC, elevenfold.
inline void check_growth(std::size_t original_bytes, std::size_t bytes) {
  constexpr std::size_t kMostGrowth = 64;
  constexpr std::size_t kSpareBytes = 1024;
  if (bytes > kMostGrowth * original_bytes + kSpareBytes)
    reject("prompt", "the tokenizer's steps make a text over {} times as long", kMostGrowth);
}

}  // namespace outrider::tokenization
