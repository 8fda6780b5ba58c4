#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/scratch.h"
#include "models/layers/linear.h"
#include "speculation/proposer.h"

namespace outrider {

// For a matrix with a row for each track, and for a plan with a sequence for each.
std::vector<AdaptedRows> adapted_rows(std::span<Proposer::Track* const> tracks);
std::vector<AdaptedRows> adapted_rows(std::span<Proposer::Track* const> tracks, const StepPlan& plan);

// Turns a proposer's states into guesses, by each request's own sampling rules and noise. Sharing the noise is what
// makes a sampled draft likely to equal the target's sample.
class GuessPicker {
 public:
  // A head with a reduced vocabulary gives the token of each of its columns.
  explicit GuessPicker(Device& device, std::vector<TokenId> column_tokens = {});

  void pick(const Linear& head, Rows states, const Norm* norm, std::span<Proposer::Track* const> tracks,
            std::span<Guess> guesses);

 private:
  // The result may point into `mask`.
  RowSampling describe(const Stream& stream, std::vector<std::uint32_t>& mask) const;

  Device* device_;
  std::vector<TokenId> column_tokens_;
  std::vector<int> token_columns_;
  Scratch logits_;
};

}  // namespace outrider
