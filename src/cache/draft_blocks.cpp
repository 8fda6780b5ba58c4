#include "cache/draft_blocks.h"

#include <utility>

namespace outrider {

int DraftBlocks::hold(int block) {
  if (block >= std::ssize(pairs_)) pairs_.resize(block + 1);
  Pair& pair = pairs_[block];
  if (const auto idle = std::exchange(pair.idle, {})) idle_.erase(*idle);
  if (pair.draft != kNoBlock) return pair.draft;
  if (empty_.empty() && used_ < total_) empty_.push_back(used_++);
  if (empty_.empty() && !idle_.empty()) unpair(idle_.front());
  if (empty_.empty()) return kNoBlock;
  pair.draft = empty_.back();
  empty_.pop_back();
  return pair.draft;
}

void DraftBlocks::release(int block) {
  if (is_paired(block)) pairs_[block].idle = idle_.insert(idle_.end(), block);
}

void DraftBlocks::unpair(int block) {
  if (!is_paired(block)) return;
  const Pair pair = std::exchange(pairs_[block], {});
  if (pair.idle) idle_.erase(*pair.idle);
  empty_.push_back(pair.draft);
}

}  // namespace outrider
