#include "grammar/cursor.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parse_json.h"
#include "grammar/budget.h"
#include "grammar/compiler.h"
#include "grammar/schema_check.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

// An ambiguous grammar gets slower with every token, and all other requests wait for it. It may take more than its
// share on credit, which quick tokens pay back.
constexpr double kSecondsPerToken = 0.1;
constexpr double kLongestToken = 1;
// A grammar that has run out so often is stopped much sooner.
constexpr int kForgivenOverruns = 3;
constexpr double kSuspectSeconds = 0.01;

// One text has no more tokens than this that could begin it.
constexpr std::size_t kMostCuts = 48;

// XGrammar takes any continuation byte after these four, though UTF-8 allows each only some.
std::optional<std::pair<int, int>> narrow_continuations(unsigned char lead) {
  if (lead == 0xE0) return {{0xA0, 0xBF}};
  if (lead == 0xED) return {{0x80, 0x9F}};
  if (lead == 0xF0) return {{0x90, 0xBF}};
  if (lead == 0xF4) return {{0x80, 0x8F}};
  return {};
}

}  // namespace

class Cursor::Impl {
 public:
  explicit Impl(std::shared_ptr<const Compiled> grammar)
      : grammar_(std::move(grammar)), tokens_(grammar_->rules.GetTokenizerInfo()) {}

  void append(TokenId token) {
    masks_.clear();
    last_ = token;
    guarded([&] {
      if (walked_.empty() || walked_.front() != token) walk({&token, 1});
      if (walked_.empty()) fail("The reply left its grammar.");
      walked_.erase(walked_.begin());
      if (!grammar_->schema) return;
      if (is_end(token)) return check_answer();
      text_ += tokens_.GetDecodedVocab()[token];
    });
  }

  std::span<const std::uint32_t> allowed(std::span<const TokenId> ahead) {
    const auto [entry, is_new] = masks_.try_emplace({ahead.begin(), ahead.end()});
    std::vector<std::uint32_t>& mask = entry->second;
    if (is_new) renew_share();
    guarded([&] {
      if (!is_new || !walk(ahead)) return;
      mask.resize(mask_words());
      std::int64_t words = std::ssize(mask);
      DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
      matcher().FillNextTokenBitmask(&tensor);
      keep_utf8_valid(ahead.empty() ? last_ : ahead.back(), mask);
    });
    if (!failure.empty()) mask.assign(mask_words(), 0);
    return mask;
  }

  // Read off the mask, because XGrammar's own search follows the forced text to its end, however far that is.
  TokenId forced(std::span<const TokenId> ahead) {
    const std::span<const std::uint32_t> mask = allowed(ahead);
    std::vector<TokenId> choices;
    for (int word = 0; word < std::ssize(mask) && choices.size() <= kMostCuts; ++word) {
      for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
        choices.push_back(word * 32 + std::countr_zero(bits));
    }
    if (choices.size() > kMostCuts) return kNoToken;
    const auto text_of = [&](TokenId token) {
      return token < tokens_.GetVocabSize() ? std::string_view(tokens_.GetDecodedVocab()[token]) : "";
    };
    std::ranges::stable_sort(choices, std::greater(), [&](TokenId token) { return text_of(token).size(); });
    const auto longest = std::ranges::find_if(choices, [&](TokenId token) {
      return !is_end(token) && std::ranges::all_of(choices, [&](TokenId other) {
        return !is_end(other) &&
               (text_of(token).starts_with(text_of(other)) || text_of(other).starts_with(text_of(token)));
      });
    });
    return longest == choices.end() ? kNoToken : *longest;
  }

  std::string failure;
  double used_seconds = 0;

 private:
  xgrammar::GrammarMatcher& matcher() { return matcher_ ? *matcher_ : matcher_.emplace(grammar_->rules); }
  std::size_t mask_words() const { return xgrammar::GetBitmaskSize(tokens_.GetVocabSize()); }

  bool is_end(TokenId token) const { return std::ranges::count(tokens_.GetStopTokenIds(), token) > 0; }

  void keep_utf8_valid(TokenId previous, std::vector<std::uint32_t>& mask) const {
    const std::vector<std::string>& texts = tokens_.GetDecodedVocab();
    if (previous == kNoToken || texts[previous].empty()) return;
    const auto range = narrow_continuations(texts[previous].back());
    for (TokenId token = 0; range && token < std::ssize(texts); ++token) {
      const int first = static_cast<unsigned char>(texts[token][0]);
      if (first < range->first || first > range->second) mask[token / 32] &= ~(1U << token % 32);
    }
  }

  // A reply that stays within its shares owes nothing, so it cannot fail for the number of its samples.
  void renew_share() {
    std::atomic<double>& owed = grammar_->record->seconds_owed;
    owed = std::max(owed - std::exchange(share_left_, kSecondsPerToken), 0.0);
  }

  template <typename Work>
  void guarded(const Work& work) {
    if (!failure.empty()) return;
    Record& record = *grammar_->record;
    const bool is_suspect = record.overruns >= kForgivenOverruns;
    const double seconds = is_suspect ? kSuspectSeconds : kLongestToken - record.seconds_owed;
    const Budget budget(seconds);
    try {
      work();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const double left = budget.seconds_left();
    const double used = seconds - left;
    const double covered = std::min(used, share_left_);
    used_seconds += used;
    share_left_ -= covered;
    record.seconds_owed = std::min(record.seconds_owed + used - covered, kLongestToken - kSecondsPerToken);
    if (left >= 0 && budget.excess() == Budget::Excess::kNone) return;
    ++record.overruns;
    matcher_.reset();
    failure = fmt::format(
        "The grammar is too slow: a token may take {} s, and {} s on average. Please make it less ambiguous, and nest "
        "fewer counts.",
        is_suspect ? kSuspectSeconds : kLongestToken, is_suspect ? kSuspectSeconds : kSecondsPerToken);
  }

  // Moves the matcher to the end of `ahead`. Returns whether a token can follow there.
  bool walk(std::span<const TokenId> ahead) {
    const auto shared = std::ranges::mismatch(walked_, ahead).in1 - walked_.begin();
    if (shared < std::ssize(walked_)) matcher().Rollback(static_cast<int>(std::ssize(walked_) - shared));
    walked_.resize(shared);
    for (const TokenId token : ahead.subspan(shared)) {
      if (matcher().IsTerminated() || !matcher().AcceptToken(token)) return false;
      walked_.push_back(token);
    }
    return !matcher().IsTerminated();
  }

  void check_answer() const {
    std::string_view answer = text_;
    if (const auto& marks = grammar_->reasoning; marks && (marks->is_open || answer.starts_with(marks->begin)))
      answer.remove_prefix(answer.find(marks->end) + marks->end.size());
    const JsonSchema& schema = *grammar_->schema;
    const Json value = parse_json(tokenization::repair_utf8(answer), "the model's reply");  // As the client gets it.
    if (const auto violation = find_violation(schema, schema.root(), value)) {
      fail(
          "The model's reply breaks the schema's keyword {}, which can be checked only afterwards. Please sample "
          "again, or leave the keyword out.",
          *violation);
    }
  }

  std::shared_ptr<const Compiled> grammar_;
  xgrammar::TokenizerInfo tokens_;
  std::optional<xgrammar::GrammarMatcher> matcher_;  // Large, so a sample that waits has none yet.
  std::vector<TokenId> walked_;                      // What the matcher has accepted beyond the reply.
  std::map<std::vector<TokenId>, std::vector<std::uint32_t>> masks_;
  double share_left_ = 0;  // Of this token's time.
  TokenId last_ = kNoToken;
  std::string text_;
};

Cursor::Cursor(std::shared_ptr<const Compiled> grammar) : impl_(std::make_unique<Impl>(std::move(grammar))) {}

Cursor::~Cursor() = default;

void Cursor::append(TokenId token) { impl_->append(token); }

std::span<const std::uint32_t> Cursor::allowed(std::span<const TokenId> ahead) { return impl_->allowed(ahead); }

TokenId Cursor::forced(std::span<const TokenId> ahead) { return impl_->forced(ahead); }

const std::string& Cursor::failure() const { return impl_->failure; }

double Cursor::take_seconds() { return std::exchange(impl_->used_seconds, 0); }

}  // namespace outrider::grammar
