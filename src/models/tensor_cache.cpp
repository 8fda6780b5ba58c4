#include "models/tensor_cache.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace outrider {

TensorCache::TensorCache(Rank& rank, std::vector<TensorState> states) : rank_(&rank) {
  for (auto& [tensor, window] : states) {
    tensor.offset = std::exchange(slot_bytes_, slot_bytes_ + tensor.bytes_per_slot());
    tensors_.push_back(tensor);
    windows_.push_back(window);
  }
}

// The tensors without a window fill a slot of the group that keeps every block, and the others are packed into further
// groups of that size. If they are small beside the first, they join them instead, since each group costs a table, and
// its blocks a place in the prefix cache.
void TensorCache::group_by_window(int longest, std::vector<int>& windows) {
  if (tensors_.empty()) return;
  if (std::ranges::count(windows, 0) == 0) windows.push_back(0);
  const auto lasting_group = static_cast<int>(std::ranges::find(windows, 0) - windows.begin());
  std::vector<std::size_t> sliding;
  int all_bytes = 0;
  int sliding_bytes = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    tensors_[i].group = lasting_group;
    all_bytes += tensors_[i].bytes_per_slot();
    if (windows_[i] == 0 || windows_[i] >= longest) continue;
    sliding.push_back(i);
    sliding_bytes += tensors_[i].bytes_per_slot();
  }
  constexpr int kLeastShare = 4;
  if (sliding_bytes < all_bytes / kLeastShare) sliding.clear();

  slot_bytes_ = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!std::ranges::binary_search(sliding, i))
      tensors_[i].offset = std::exchange(slot_bytes_, slot_bytes_ + tensors_[i].bytes_per_slot());
  }
  for (const std::size_t i : sliding) slot_bytes_ = std::max(slot_bytes_, tensors_[i].bytes_per_slot());
  std::ranges::stable_sort(sliding, std::greater(), [&](std::size_t i) { return windows_[i]; });
  const auto first_group = static_cast<int>(windows.size());
  std::vector<int> filled;
  for (const std::size_t i : sliding) {
    const int bytes = tensors_[i].bytes_per_slot();
    const auto own =
        std::ranges::find_if(filled, [&](int used) { return used + bytes <= slot_bytes_; }) - filled.begin();
    if (own == std::ssize(filled)) {
      filled.push_back(0);
      windows.push_back(windows_[i]);
    }
    tensors_[i].group = first_group + static_cast<int>(own);
    tensors_[i].offset = std::exchange(filled[own], filled[own] + bytes);
  }
}

TensorCache TensorCache::part(parallel::Range own) const {
  TensorCache part(*rank_, {});
  std::map<int, int> filled;
  for (PagedTensor tensor : std::span(tensors_).subspan(own.first, own.count)) {
    tensor.offset = std::exchange(filled[tensor.group], filled[tensor.group] + tensor.bytes_per_slot());
    part.slot_bytes_ = std::max(part.slot_bytes_, filled[tensor.group]);
    part.tensors_.push_back(tensor);
  }
  return part;
}

Rows TensorCache::block(int index, int block_size) const {
  const int width = block_size * (slot_bytes_ / static_cast<int>(sizeof(int)));
  return Rows{memory_.get(), index + 1, width, width, DType::kInt32}.slice(index, 1);
}

void TensorCache::allocate(int slots) {
  if (tensors_.empty()) return;
  memory_ = rank_->device().allocate(slot_bytes_ / sizeof(float) * slots);
  for (PagedTensor& tensor : tensors_) {
    tensor.memory = reinterpret_cast<std::byte*>(memory_.get());
    tensor.slot_bytes = slot_bytes_;
  }
}

}  // namespace outrider
