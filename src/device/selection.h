#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "outrider/output.h"

namespace outrider {

// Logits are as wide as the vocabulary, so no more rows of them than this are held at once.
inline constexpr int kMostLogitRows = 128;

// A mask has a bit for each token.
inline bool has_token(std::span<const std::uint32_t> mask, TokenId token) {
  return token / 32 < std::ssize(mask) && (mask[token / 32] >> token % 32 & 1) != 0;
}

// Changes one logit: adds `bias`, applies the repetition penalty if `repeated`, then subtracts `penalty`.
struct LogitEdit {
  TokenId token = 0;
  float bias = 0;
  bool repeated = false;
  float penalty = 0;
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
  int columns = std::numeric_limits<int>::max();  // Any beyond these belong to other rows' vocabularies.
  int vocab_size = 0;                             // Later columns are padding: scored, but never chosen.
  std::span<const std::uint32_t> grammatical;     // A mask that shows even in the model's own scores. Empty allows all.
  std::span<const std::uint32_t> allowed;         // One that does not.
  std::vector<LogitEdit> edits;                   // At most one for a token.
  float repetition_penalty = 1;
  float temperature = 0;  // Zero takes the best token, the lowest id among equals.
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
  std::uint64_t seed = 0;  // With the position and the token, the key of the noise.
  int position = 0;

  TokenId given = kNoToken;  // Scores this token instead of choosing one.
  std::optional<TypicalAcceptance> typical;
  std::optional<ScoreReport> report;

  // For proposers: the token of each column of a reduced vocabulary, and whether to rank a second choice.
  std::span<const TokenId> column_tokens;
  bool rank_choices = false;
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
