#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/scratch.h"
#include "models/weights/weight_loader.h"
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

// Reads a vector of token ids, or of offsets from each column's number. Its length must be `columns`, if the config
// gave that. Throws Error for an id that the target lacks.
std::vector<TokenId> read_column_tokens(WeightLoader& loader, const std::string& name, std::optional<int> columns,
                                        bool as_offsets, int vocab_size);

// The tokens of vLLM's `token_map`, if the config or the size of the head `module` says that it is in use.
std::vector<TokenId> read_token_map(WeightLoader& loader, int truncated_size, const std::string& module,
                                    int vocab_size);

// A head for `column_tokens`, which may be stored with only their rows or with a row for every token.
Linear load_head(WeightLoader& loader, const std::string& module, std::span<const TokenId> column_tokens,
                 int vocab_size, int inputs);

}  // namespace outrider
