#include "grammar/cursor.h"

#include <algorithm>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parse_json.h"
#include "grammar/budget.h"
#include "grammar/compiler.h"
#include "grammar/matching/distinct_items.h"
#include "grammar/schema_check.h"

namespace outrider::grammar {
namespace {

// An ambiguous grammar gets slower with every token, and all other requests wait for it. It may take more than its
// share on credit, which quick tokens pay back.
constexpr double kSecondsPerToken = 0.1;
constexpr double kLongestToken = 1;
// Once so many of a request's samples have run out, its others are stopped much sooner.
constexpr int kForgivenOverruns = 3;
constexpr double kSuspectSeconds = 0.01;

// One text has no more tokens than this that could begin it.
constexpr std::size_t kMostCuts = 48;

}  // namespace

class Cursor::Impl {
 public:
  explicit Impl(std::shared_ptr<const Compiled> request)
      : request_(std::move(request)), grammar_(*request_->grammar), tokens_(*grammar_.tokens) {}

  void append(TokenId token) {
    masks_.clear();
    guarded([&] {
      const bool ends = tokens_.is_end(token) && !has_ended_ && matcher_->recognizer().accepts(state_);
      if (!ends) state_ = after(state_, token);
      if (state_ == Recognizer::kDead) fail("The reply left its grammar.");
      has_ended_ = ends;
      if (!grammar_.schema) return;
      if (ends) return check_answer();
      text_ += tokens_.texts[token];
    });
  }

  std::span<const std::uint32_t> allowed(std::span<const TokenId> ahead) {
    const auto [entry, is_new] = masks_.try_emplace({ahead.begin(), ahead.end()});
    std::shared_ptr<const Mask>& mask = entry->second;
    if (is_new) {
      renew_share();
      guarded([&] { mask = mask_after(ahead); });
    }
    if (!failure.empty()) return no_tokens_;
    return mask ? std::span(*mask) : std::span<const std::uint32_t>();
  }

  TokenId forced(std::span<const TokenId> ahead) {
    const std::span<const std::uint32_t> mask = allowed(ahead);
    std::vector<TokenId> choices;
    for (int word = 0; word < std::ssize(mask) && choices.size() <= kMostCuts; ++word) {
      for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
        choices.push_back(word * 32 + std::countr_zero(bits));
    }
    if (choices.size() > kMostCuts) return kNoToken;
    const auto text_of = [&](TokenId token) { return std::string_view(tokens_.texts[token]); };
    std::ranges::stable_sort(choices, std::greater(), [&](TokenId token) { return text_of(token).size(); });
    const auto longest = std::ranges::find_if(choices, [&](TokenId token) {
      return !tokens_.is_end(token) && std::ranges::all_of(choices, [&](TokenId other) {
        return !tokens_.is_end(other) &&
               (text_of(token).starts_with(text_of(other)) || text_of(other).starts_with(text_of(token)));
      });
    });
    return longest == choices.end() ? kNoToken : *longest;
  }

  std::string failure;
  double used_seconds = 0;

 private:
  using State = Recognizer::State;

  State after(State state, TokenId token) {
    if (has_ended_ || token < 0 || token >= std::ssize(tokens_.texts) || tokens_.is_end(token))
      return Recognizer::kDead;
    Recognizer& recognizer = matcher_->recognizer();
    const std::string& text = tokens_.texts[token];
    const State next = text.empty() ? Recognizer::kDead : distinct_.read(recognizer, state, text);
    return recognizer.finish_token(state, token, !text.empty(), next);
  }

  std::shared_ptr<const Mask> mask_after(std::span<const TokenId> ahead) {
    const DistinctItems::Place place = distinct_.place();
    State state = has_ended_ ? Recognizer::kDead : state_;
    for (std::size_t i = 0; i < ahead.size() && state != Recognizer::kDead; ++i) state = after(state, ahead[i]);
    std::shared_ptr<const Mask> mask = state == Recognizer::kDead ? nullptr : matcher_->mask(state);
    if (mask && grammar_.network.has_distinct()) {
      Mask filtered = *mask;
      distinct_.filter(matcher_->recognizer(), state, tokens_, filtered);
      mask = std::make_shared<const Mask>(std::move(filtered));
    }
    distinct_.go_back_to(place);
    return mask;
  }

  // Joins the grammar's other replies in their matcher, and moves on with them when it is full.
  void renew_matcher() {
    if (matcher_ && !matcher_->is_full()) return;
    if (!grammar_.matcher) grammar_.matcher = std::make_shared<Matcher>(grammar_.network, tokens_);
    Recognizer& recognizer = grammar_.matcher->recognizer();
    state_ = matcher_ ? recognizer.adopt(matcher_->recognizer(), state_) : recognizer.start();
    matcher_ = grammar_.matcher;
  }

  // A reply that stays within its shares owes nothing, so it cannot fail for the number of its samples.
  void renew_share() {
    std::atomic<double>& owed = request_->seconds_owed;
    owed = std::max(owed - std::exchange(share_left_, kSecondsPerToken), 0.0);
  }

  template <typename Work>
  void guarded(const Work& work) {
    if (!failure.empty()) return;
    const std::scoped_lock lock(grammar_.mutex);
    const Compiled& record = *request_;
    const bool is_suspect = record.overruns >= kForgivenOverruns;
    const double seconds = is_suspect ? kSuspectSeconds : kLongestToken - record.seconds_owed;
    const Budget budget(seconds);
    try {
      renew_matcher();
      work();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (grammar_.matcher && grammar_.matcher->is_full()) grammar_.matcher.reset();
    grammar_.matcher_bytes = grammar_.matcher ? grammar_.matcher->bytes() : 0;
    const double left = budget.seconds_left();
    const double used = seconds - left;
    const double covered = std::min(used, share_left_);
    used_seconds += used;
    share_left_ -= covered;
    record.seconds_owed = std::min(record.seconds_owed + used - covered, kLongestToken - kSecondsPerToken);
    if (left < 0 || budget.excess() != Budget::Excess::kNone) {
      ++record.overruns;
      failure = fmt::format(
          "The grammar is too slow: a token may take {} s, and {} s on average. Please make it less ambiguous, and "
          "nest fewer counts.",
          is_suspect ? kSuspectSeconds : kLongestToken, is_suspect ? kSuspectSeconds : kSecondsPerToken);
    }
    if (failure.empty()) return;
    matcher_.reset();
    no_tokens_ = tokens_.no_tokens();
  }

  void check_answer() const {
    std::string_view answer = text_;
    if (const auto& marks = grammar_.reasoning; marks && (marks->is_open || answer.starts_with(marks->begin)))
      answer.remove_prefix(answer.find(marks->end) + marks->end.size());
    const JsonSchema& schema = *grammar_.schema;
    const Json value = parse_json(answer, "the model's reply");
    if (const auto violation = find_violation(schema, schema.root(), value)) {
      fail(
          "The model's reply breaks the schema's keyword {}, which can be checked only afterwards. Please sample "
          "again, or leave the keyword out.",
          *violation);
    }
  }

  std::shared_ptr<const Compiled> request_;
  const Grammar& grammar_;
  const TokenIndex& tokens_;
  std::shared_ptr<Matcher> matcher_;  // A sample that waits has none yet.
  State state_ = Recognizer::kDead;
  DistinctItems distinct_;
  bool has_ended_ = false;
  std::map<std::vector<TokenId>, std::shared_ptr<const Mask>> masks_;  // By draft.
  Mask no_tokens_;
  double share_left_ = 0;  // Of this token's time.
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
