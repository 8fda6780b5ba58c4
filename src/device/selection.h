#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "device/futures.h"
#include "outrider/logprobs.h"

namespace outrider {

// Logits are as wide as the vocabulary, so no more rows of them than this are held at once.
inline constexpr int kMostLogitRows = 128;

// A mask has a bit for each token.
inline bool has_token(std::span<const std::uint32_t> mask, TokenId token) {
  return token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1) != 0;
}

struct LogitBias {
  TokenId token = 0;
  float bias = 0;
};

// For the tokens that have been seen: the repetition penalty, and then for those of the output
// logit -= frequency * count + presence.
struct Penalties {
  float repetition = 1;
  float frequency = 0;
  float presence = 0;
  const TokenId* history = nullptr;  // On the device: the prompt's tokens, and then the output's.
  int prompt_tokens = 0;
  int tokens = 0;
  std::vector<TokenId> ahead;  // Further tokens of the output, which may be placeholders.
};

// A draft head's columns, where they stand for only some tokens. Both arrays are on the device.
struct ReducedVocabulary {
  const TokenId* tokens = nullptr;  // For each column. Null if each token is its own column.
  const int* columns = nullptr;     // For each token below `size`, or -1.
  std::int64_t size = 0;

  constexpr TokenId token_of(int column) const { return tokens != nullptr ? tokens[column] : column; }
  // Negative if there is none.
  constexpr int column_of(TokenId token, int width) const {
    if (tokens == nullptr) return token < width ? token : -1;
    return token >= 0 && token < size && columns[token] < width ? columns[token] : -1;
  }
};

// Which scores are reported with a token.
struct ScoreReport {
  int alternatives = 0;
  bool processed = false;           // After the edits, temperature and filters, rather than the model's own.
  bool normalized = true;           // Log-probabilities rather than logits.
  std::span<const TokenId> tokens;  // If any, these are the alternatives.
};

// The lossy rule that takes a draft whose probability exceeds min(threshold, alpha * exp(-entropy)).
struct TypicalAcceptance {
  TokenId draft = kNoToken;
  float threshold = 0;
  float alpha = 0;
};

// How one row of logits becomes a token. The stages apply in the order of the fields.
struct RowSampling {
  int columns = std::numeric_limits<int>::max();  // Any beyond these are other rows'. Padding has none.
  int vocab_size = 0;                             // Later tokens are padding: scored, but never chosen.
  std::span<const std::uint32_t> grammatical;     // A mask that shows even in the model's own scores. Empty allows all.
  std::span<const std::uint32_t> allowed;         // One that does not.
  std::vector<LogitBias> biases;                  // At most one for a token.
  std::optional<Penalties> penalties;
  float temperature = 0;  // Zero takes the best token, the lowest id among equals.
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
  std::uint64_t seed = 0;  // With the position and the token, the key of the noise.
  FutureInt position;

  TokenId given = kNoToken;  // Scores this token instead of choosing one.
  std::optional<TypicalAcceptance> typical;
  std::optional<ScoreReport> report;

  bool rank_choices = false;  // For a draft: whether to rank a second choice.
  int future = kNoFuture;     // Which gets the token. With `rank_choices`, the next gets the runner-up.
};

struct Selection {
  enum class Failure : std::uint8_t { kNone, kNotFinite, kAllForbidden };

  Failure failure = Failure::kNone;
  TokenId token = kNoToken;
  TokenLogprobs scores;
  // With `rank_choices`. A confidence is the token's share of all tokens' weight in the draw, noise included.
  TokenId runner_up = kNoToken;
  float confidence = 0;
  float runner_up_confidence = 0;
};

// The randomness of sampling, which every device must reproduce: a token wins by the largest probability divided by
// -log(uniform), which is the Gumbel-max rule. A counter-based hash makes a draw independent of all other draws.
namespace noise {

constexpr std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

constexpr std::uint64_t advance(std::uint64_t key, std::uint64_t counter) {
  return mix(key + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

constexpr std::uint64_t key(std::uint64_t seed, int position) { return advance(advance(0, seed), position); }

// Strictly inside (0, 1).
constexpr double uniform(std::uint64_t key, TokenId token) {
  return (static_cast<double>(static_cast<std::int64_t>(advance(key, token) >> 12)) + 0.5) * 0x1p-52;
}

}  // namespace noise
}  // namespace outrider
