#include "grammar/cursor.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "grammar/compiler.h"
#include "grammar/schema_check.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

// An ambiguous grammar gets slower with every token, and all other requests wait for it.
constexpr double kMostSecondsPerToken = 1;

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

class Cursor::Impl {
 public:
  explicit Impl(std::shared_ptr<const Compiled> grammar)
      : grammar_(std::move(grammar)),
        tokens_(grammar_->rules.GetTokenizerInfo()),
        matcher_(grammar_->rules),
        nothing_(xgrammar::GetBitmaskSize(tokens_.GetVocabSize())) {}

  void append(TokenId token) {
    masks_.clear();
    guarded([&] {
      if (walked_.empty() || walked_.front() != token) walk({&token, 1});
      if (walked_.empty()) fail("The reply left its grammar.");
      walked_.erase(walked_.begin());
      if (!grammar_->schema) return;
      if (std::ranges::count(tokens_.GetStopTokenIds(), token) > 0) return check_answer();
      text_ += tokens_.GetDecodedVocab()[token];
    });
  }

  std::span<const std::uint32_t> allowed(std::span<const TokenId> ahead) {
    const auto [entry, is_new] = masks_.try_emplace({ahead.begin(), ahead.end()});
    std::vector<std::uint32_t>& mask = entry->second;
    guarded([&] {
      if (!is_new || !walk(ahead)) return;
      mask.resize(nothing_.size());
      std::int64_t words = std::ssize(mask);
      DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
      matcher_.FillNextTokenBitmask(&tensor);
    });
    return failure.empty() ? mask : nothing_;
  }

  TokenId forced(std::span<const TokenId> ahead) {
    std::vector<TokenId> tokens;
    guarded([&] {
      if (walk(ahead)) tokens = matcher_.FindJumpForwardTokens();
    });
    return tokens.empty() ? kNoToken : tokens.front();
  }

  std::string failure;

 private:
  template <typename Work>
  void guarded(const Work& work) {
    if (!failure.empty()) return;
    const double began = thread_seconds();
    try {
      work();
      if (thread_seconds() - began > kMostSecondsPerToken)
        fail("The grammar took more than {} s for one token. Please make it less ambiguous.", kMostSecondsPerToken);
    } catch (const std::exception& error) {
      failure = error.what();
    }
  }

  // Moves the matcher to the end of `ahead`. Returns whether a token can follow there.
  bool walk(std::span<const TokenId> ahead) {
    const auto shared = std::ranges::mismatch(walked_, ahead).in1 - walked_.begin();
    if (shared < std::ssize(walked_)) matcher_.Rollback(static_cast<int>(std::ssize(walked_) - shared));
    walked_.resize(shared);
    for (const TokenId token : ahead.subspan(shared)) {
      if (matcher_.IsTerminated() || !matcher_.AcceptToken(token)) return false;
      walked_.push_back(token);
    }
    return !matcher_.IsTerminated();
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
  xgrammar::GrammarMatcher matcher_;
  std::vector<std::uint32_t> nothing_;
  std::vector<TokenId> walked_;  // What the matcher has accepted beyond the reply.
  std::map<std::vector<TokenId>, std::vector<std::uint32_t>> masks_;
  std::string text_;
};

Cursor::Cursor(std::shared_ptr<const Compiled> grammar) : impl_(std::make_unique<Impl>(std::move(grammar))) {}

Cursor::~Cursor() = default;

void Cursor::append(TokenId token) { impl_->append(token); }

std::span<const std::uint32_t> Cursor::allowed(std::span<const TokenId> ahead) { return impl_->allowed(ahead); }

TokenId Cursor::forced(std::span<const TokenId> ahead) { return impl_->forced(ahead); }

const std::string& Cursor::failure() const { return impl_->failure; }

}  // namespace outrider::grammar
