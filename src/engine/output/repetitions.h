#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "outrider/request.h"

namespace outrider {

// Notices when a reply has begun to go round in circles.
class Repetitions {
 public:
  explicit Repetitions(const RepetitionDetection& rule) : rule_(rule) {}

  // Returns whether the reply now ends with one pattern, `min_count` times over.
  bool append(TokenId token) {
    if (rule_.max_pattern_size == 0) return false;
    runs_.resize(std::min<std::size_t>(rule_.max_pattern_size, tokens_.size()) + 1);
    bool repeats = false;
    for (int size = std::max(rule_.min_pattern_size, 1); size <= rule_.max_pattern_size && size <= std::ssize(tokens_);
         ++size) {
      runs_[size] = tokens_[tokens_.size() - size] == token ? runs_[size] + 1 : 0;
      repeats |= runs_[size] >= std::int64_t{size} * (rule_.min_count - 1);
    }
    tokens_.push_back(token);
    return repeats;
  }

 private:
  RepetitionDetection rule_;
  std::vector<TokenId> tokens_;
  std::vector<int> runs_;  // For each size, how many of the last tokens equal the one so far before them.
};

}  // namespace outrider
