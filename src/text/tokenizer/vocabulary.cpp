#include "text/tokenizer/vocabulary.h"

#include <bit>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace outrider::tokenization {
namespace {

constexpr std::int32_t kNoEntry = -1;

}  // namespace

TokenId checked_token_id(std::int64_t id) {
  if (id < 0 || id > kMaxTokenId) fail("token id {} is outside 0 to {}", id, kMaxTokenId);
  return static_cast<TokenId>(id);
}

void StringList::push_back(std::string_view text) {
  if (text.size() > std::numeric_limits<std::uint32_t>::max() - text_.size()) fail("the vocabulary exceeds 4 GiB");
  text_.insert(text_.end(), text.begin(), text.end());
  bounds_.push_back(static_cast<std::uint32_t>(text_.size()));
}

Vocabulary::Vocabulary(StringList pieces, std::vector<TokenId> ids)
    : pieces_(std::move(pieces)), ids_(std::move(ids)), slots_(std::bit_ceil((2 * ids_.size()) + 1), kNoEntry) {
  if (!ids_.empty()) entry_of_id_.resize(*std::max_element(ids_.begin(), ids_.end()) + 1, kNoEntry);
  for (std::int32_t entry = 0; entry < std::ssize(ids_); ++entry) {
    entry_of_id_[ids_[entry]] = entry;
    slots_[slot_of(pieces_[entry])] = entry;
  }
}

std::string_view Vocabulary::piece(TokenId id) const {
  if (id < 0 || id >= size() || entry_of_id_[id] == kNoEntry) return {};
  return pieces_[entry_of_id_[id]];
}

TokenId Vocabulary::find(std::string_view piece) const {
  const std::int32_t entry = slots_[slot_of(piece)];
  return entry == kNoEntry ? kNoToken : ids_[entry];
}

std::size_t Vocabulary::slot_of(std::string_view piece) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>{}(piece)&mask;
  while (slots_[slot] != kNoEntry && pieces_[slots_[slot]] != piece) slot = (slot + 1) & mask;
  return slot;
}

PrefixIndex::PrefixIndex(std::vector<Entry> entries) : entries_(std::move(entries)) {
  std::erase_if(entries_, [](const Entry& entry) { return entry.key.empty(); });
  std::stable_sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.key < b.key; });
  for (const Entry& entry : entries_) ++first_with_lead_[static_cast<unsigned char>(entry.key.front()) + 1];
  std::partial_sum(first_with_lead_.begin(), first_with_lead_.end(), first_with_lead_.begin());
}

}  // namespace outrider::tokenization
