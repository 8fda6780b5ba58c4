#pragma once

#include "outrider/request.h"
#include "sampling/vocabulary.h"

namespace outrider {

inline constexpr int kMaxSamples = 16384;
inline constexpr int kMaxStopStrings = 1024;
inline constexpr int kMaxBadWords = 4096;
inline constexpr int kMaxPhraseBytes = 4096;  // Of one stop string or bad word.

// Throws InvalidRequest naming the first field that is out of range. A `max_logprobs` of -1 is no limit.
void validate_sampling(const SamplingParams& params, const Vocabulary& vocabulary, int max_logprobs);

void validate_token_ids(const char* field, std::span<const TokenId> tokens, const Vocabulary& vocabulary);

}  // namespace outrider
