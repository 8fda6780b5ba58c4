#include "prompts/sample.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace outrider::prompts {
namespace {

// FNV-1a with SplitMix64's finish. Unlike std::hash it is the same in every build, which resuming a job relies on.
std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9;
  hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EB;
  return hash ^ (hash >> 31);
}

}  // namespace

void Sample::add(std::string_view text) {
  const std::uint64_t hash = stable_hash(text);
  if ((lowest_dropped_ && hash >= *lowest_dropped_) || by_hash_.contains(hash)) return;
  by_hash_.emplace(hash, Kept{added_++, std::string(text)});
  bytes_ += text.size();
  while (by_hash_.size() > most_texts_ || bytes_ > most_bytes_) {
    const auto highest = std::prev(by_hash_.end());
    lowest_dropped_ = highest->first;
    bytes_ -= highest->second.text.size();
    by_hash_.erase(highest);
  }
}

std::vector<std::string> Sample::take() && {
  std::vector<Kept*> ordered;
  ordered.reserve(by_hash_.size());
  for (auto& [hash, kept] : by_hash_) ordered.push_back(&kept);
  std::ranges::sort(ordered, {}, &Kept::place);
  std::vector<std::string> texts;
  texts.reserve(ordered.size());
  for (Kept* kept : ordered) texts.push_back(std::move(kept->text));
  return texts;
}

}  // namespace outrider::prompts
