#pragma once

#include "outrider/request.h"
#include "sampling/vocabulary.h"

namespace outrider {

inline constexpr std::size_t kMaxScoredTokens = 128;
inline constexpr int kLongestRepeatedPattern = 4096;
inline constexpr int kMaxSamples = 16384;
inline constexpr int kMaxBeams = 1024;
// Each sample has its own copy of the prompt.
inline constexpr std::int64_t kMostSampledPromptTokens = std::int64_t{1} << 25;
inline constexpr int kMaxStopStrings = 1024;
inline constexpr int kMaxBadWords = 4096;
inline constexpr int kMaxPhraseBytes = 4096;  // Of one stop string or bad word.

// Throws InvalidRequest naming the first field that is out of range. A `max_logprobs` of -1 is no limit.
void validate_sampling(const SamplingParams& params, const Vocabulary& vocabulary, int max_logprobs);

// The part of that which needs no model.
void validate_ranges(const SamplingParams& params);

// Of the patterns with which clients tame JSON's whitespace, the usual ones allow either any or next to none. Throws
// InvalidRequest for the others.
bool allows_any_whitespace(std::string_view pattern, const std::string& field);

void validate_token_ids(const char* field, std::span<const TokenId> tokens, const Vocabulary& vocabulary);

}  // namespace outrider
