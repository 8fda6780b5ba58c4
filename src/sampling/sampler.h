#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/selection.h"
#include "sampling/sampling_rules.h"

namespace outrider {

// Describes, as data for a device, how one sample's logits become its next token.
class Sampler {
 public:
  // The rules must outlive the sampler.
  Sampler(const SamplingRules& rules, std::uint64_t seed, std::span<const TokenId> prompt);

  void append(TokenId token);

  // For the token that would come next if `ahead` had been appended too. Nothing else tells a draft row from a plain
  // one, which is why speculation cannot change an answer.
  RowSampling describe(std::span<const TokenId> ahead = {}) const;
  // For scoring a token of the prompt.
  RowSampling describe_given(TokenId token) const;

  // Null without a structured output. Looking ahead moves it, but changes none of its answers.
  grammar::Cursor* grammar() const { return grammar_.get(); }

 private:
  struct Count {
    TokenId token;
    int in_output = 0;  // Zero for a token of the prompt alone.
  };

  std::span<const std::uint32_t> allowed(std::span<const TokenId> ahead) const;
  std::vector<LogitEdit> edits(std::span<const TokenId> ahead) const;
  bool ends_with(std::span<const TokenId> ahead, std::span<const TokenId> ending) const;

  const SamplingRules* rules_;
  std::uint64_t seed_;
  int prompt_size_;
  std::unique_ptr<grammar::Cursor> grammar_;
  ThinkingBudget::Progress thinking_;
  std::vector<TokenId> output_;
  std::vector<Count> counts_;  // Under penalties, in order of token.
};

}  // namespace outrider
