#include <atomic>
#include <memory_resource>

#include "base/error.h"
#include "text/tokenizer/merge_queue.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

namespace outrider::tokenization {
namespace {

// Finds the merge of a pair by open addressing, mostly within one cache line.
class MergeTable {
 public:
  struct Slot {
    Merge merge{kNoToken, kNoToken, kNoToken};
    std::uint32_t rank = 0;
  };

  explicit MergeTable(const std::vector<Merge>& merges) : slots_((2 * merges.size()) + 1) {
    for (std::uint32_t rank = 0; rank < merges.size(); ++rank) {
      slots_[slot_of(merges[rank].left, merges[rank].right)] = {merges[rank], rank};
    }
  }

  // Its `merged` is kNoToken if the pair does not merge.
  const Slot& find(TokenId left, TokenId right) const { return slots_[slot_of(left, right)]; }

 private:
  std::size_t slot_of(TokenId left, TokenId right) const {
    const std::uint64_t key = (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint32_t>(right);
    std::size_t slot = (((key * 0x9E3779B97F4A7C15U) >> 32) * slots_.size()) >> 32;
    for (;; slot = slot + 1 == slots_.size() ? 0 : slot + 1) {
      const Merge& merge = slots_[slot].merge;
      if (merge.merged == kNoToken || (merge.left == left && merge.right == right)) return slot;
    }
  }

  std::vector<Slot> slots_;
};

// A word's tokens as a linked list, with a queue of the merges that may apply.
class Symbols {
 public:
  Symbols(std::size_t capacity, std::pmr::memory_resource* memory) : symbols_(memory), queue_(capacity, memory) {
    symbols_.reserve(capacity);
  }

  void push_back(TokenId token) { symbols_.push_back({token, size() - 1, size() + 1}); }

  void merge_all(const MergeTable& merges) {
    for (std::int32_t at = 0; at < size(); ++at) propose(at, merges);
    while (const std::optional<MergeQueue::Candidate> next = queue_.pop()) {
      const MergeQueue::Candidate& best = *next;
      Symbol& left = symbols_[best.at()];
      if (left.token == kNoToken || left.next == size()) continue;
      Symbol& right = symbols_[left.next];
      // An earlier merge may have changed either side.
      if (merges.find(left.token, right.token).merge.merged != best.merged) continue;
      left.token = best.merged;
      left.next = right.next;
      right.token = kNoToken;
      if (left.next < size()) symbols_[left.next].previous = best.at();
      propose(left.previous, merges);
      propose(best.at(), merges);
    }
  }

  void append_to(std::vector<TokenId>& tokens) const {
    for (std::int32_t at = 0; at < size(); at = symbols_[at].next) tokens.push_back(symbols_[at].token);
  }

 private:
  struct Symbol {
    TokenId token;
    std::int32_t previous;
    std::int32_t next;
  };

  std::int32_t size() const { return static_cast<std::int32_t>(symbols_.size()); }

  void propose(std::int32_t at, const MergeTable& merges) {
    if (at < 0 || symbols_[at].next == size()) return;
    const auto& [merge, rank] = merges.find(symbols_[at].token, symbols_[symbols_[at].next].token);
    if (merge.merged != kNoToken) queue_.push(rank, at, merge.merged);
  }

  std::pmr::vector<Symbol> symbols_;
  MergeQueue queue_;
};

class Bpe final : public Model {
 public:
  Bpe(Vocabulary pieces, const std::vector<Merge>& merges, BpeOptions options)
      : Model(std::move(pieces)),
        options_(std::move(options)),
        merges_(merges),
        fallback_(vocabulary(), options_.byte_fallback),
        unknown_(options_.unknown_piece ? vocabulary().find(*options_.unknown_piece) : kNoToken),
        has_affixes_(!options_.continuing_subword_prefix.empty() || !options_.end_of_word_suffix.empty()),
        splits_at_spaces_(no_merge_crosses_a_space(merges)),
        merges_to_itself_(vocabulary().size()) {
    for (char32_t character = 0; character < common_characters_.size(); ++character) {
      std::string piece;
      append_character(character, piece);
      common_characters_[character] = vocabulary().find(piece);
    }
  }

  void encode(Word word, std::vector<TokenId>& tokens) const override {
    if (options_.ignore_merges) {
      if (const TokenId whole = vocabulary().find(word.text); whole != kNoToken) return tokens.push_back(whole);
    }
    for (std::string_view rest = word.text; !rest.empty();) {
      const std::string_view part = splits_at_spaces_ ? first_spaced_word(rest) : rest;
      encode_part(part, tokens);
      rest.remove_prefix(part.size());
    }
  }

 private:
  // Tokenizers converted from SentencePiece pass a whole text as one word. If no merge joins a space to the letter
  // before it, merging each spaced word alone gives the same tokens, several times faster.
  bool no_merge_crosses_a_space(const std::vector<Merge>& merges) const {
    if (has_affixes_ || unknown_ == kNoToken || vocabulary().find(kMetaspace) == kNoToken) return false;
    return std::none_of(merges.begin(), merges.end(), [this](const Merge& merge) {
      return vocabulary().piece(merge.right).starts_with(kMetaspace) &&
             !vocabulary().piece(merge.left).ends_with(kMetaspace);
    });
  }

  static std::string_view first_spaced_word(std::string_view text) {
    std::size_t letters = 0;
    while (text.substr(letters).starts_with(kMetaspace)) letters += kMetaspace.size();
    return text.substr(0, text.find(kMetaspace, letters));
  }

  // Most words are one token. Remembering which tokens their own spelling merges into is a cache that needs no
  // lock, no eviction and no work at start-up.
  void encode_part(std::string_view text, std::vector<TokenId>& tokens) const {
    const TokenId whole = vocabulary().find(text);
    if (whole != kNoToken && merges_to_itself_[whole].load(std::memory_order_relaxed)) return tokens.push_back(whole);

    check_unbroken_length(text);
    std::array<std::byte, 2048> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Symbols symbols(text.size(), &memory);
    spell(text, symbols);
    symbols.merge_all(merges_);
    const std::size_t before = tokens.size();
    symbols.append_to(tokens);
    if (tokens.size() == before + 1 && tokens.back() == whole && vocabulary().piece(whole) == text) {
      merges_to_itself_[whole].store(true, std::memory_order_relaxed);
    }
  }

  // One symbol for each character. Without an unknown token, characters outside the vocabulary are dropped.
  void spell(std::string_view text, Symbols& symbols) const {
    std::string affixed;
    bool unknown_pending = false;
    const auto flush_unknown = [&] {
      if (std::exchange(unknown_pending, false)) symbols.push_back(require_unknown_token(unknown_));
    };
    for (std::size_t at = 0; at < text.size(); at += character_size(text[at])) {
      std::string_view piece = text.substr(at, character_size(text[at]));
      if (has_affixes_) piece = affixed = with_affixes(piece, at == 0, at + piece.size() == text.size());
      if (const TokenId token = find_character(piece); token != kNoToken) {
        flush_unknown();
        symbols.push_back(token);
      } else if (fallback_.covers(piece)) {
        for (const char byte : piece) symbols.push_back(fallback_.token(byte));
      } else if (options_.unknown_piece) {
        if (!options_.fuse_unknown) flush_unknown();
        unknown_pending = true;
      }
    }
    flush_unknown();
  }

  std::string with_affixes(std::string_view character, bool first, bool last) const {
    return fmt::format("{}{}{}", first ? "" : options_.continuing_subword_prefix, character,
                       last ? options_.end_of_word_suffix : "");
  }

  TokenId find_character(std::string_view piece) const {
    return has_affixes_ || piece.size() > 2 ? vocabulary().find(piece) : common_characters_[take_character(piece)];
  }

  BpeOptions options_;
  MergeTable merges_;
  ByteFallback fallback_;
  TokenId unknown_;
  bool has_affixes_;
  bool splits_at_spaces_;
  std::array<TokenId, 0x800> common_characters_{};  // Those of one or two bytes, the byte-level alphabet among them.
  mutable std::vector<std::atomic<bool>> merges_to_itself_;
};

}  // namespace

void append_merge(std::string_view line, StringList& halves) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    fail("merge {} is not two pieces with one space between them", (halves.size() / 2) + 1);
  }
  halves.push_back(line.substr(0, space));
  halves.push_back(line.substr(space + 1));
}

std::vector<Merge> resolve_merges(const StringList& halves, const Vocabulary& vocabulary, std::string_view prefix) {
  std::vector<Merge> merges;
  merges.reserve(halves.size() / 2);
  const auto find = [&](std::string_view piece) {
    const TokenId token = vocabulary.find(piece);
    if (token == kNoToken) {
      fail("merge {} needs \"{}\", which is not in the vocabulary", merges.size() + 1,
           repair_utf8(piece.substr(0, 80)));
    }
    return token;
  };
  std::string joined;
  for (std::size_t i = 0; i + 1 < halves.size(); i += 2) {
    const std::string_view right = halves[i + 1];
    joined.assign(halves[i]).append(right.substr(std::min(prefix.size(), right.size())));
    merges.push_back({find(halves[i]), find(right), find(joined)});
  }
  return merges;
}

std::unique_ptr<Model> make_bpe(Vocabulary vocabulary, const std::vector<Merge>& merges, BpeOptions options) {
  return std::make_unique<Bpe>(std::move(vocabulary), merges, std::move(options));
}

}  // namespace outrider::tokenization
