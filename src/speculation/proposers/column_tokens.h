#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/weights/weight_loader.h"

// Reading heads with a reduced vocabulary, whose columns stand for only some of the target's tokens.
namespace outrider {

// Reads a vector of token ids, or of offsets from each column's number. Its length must be `columns`, if the config
// gave that. Throws Error for an id that the target lacks.
std::vector<TokenId> read_column_tokens(WeightLoader& loader, const std::string& name, std::optional<int> columns,
                                        bool as_offsets, int vocab_size);

// The tokens of vLLM's `token_map`, if the config or the size of the head `module` says that it is in use.
std::vector<TokenId> read_token_map(WeightLoader& loader, int truncated_size, const std::string& module,
                                    int vocab_size);

// A head of these rows of a matrix that has one for every token.
Linear load_rows(WeightLoader& loader, const std::string& module, std::span<const TokenId> column_tokens,
                 int vocab_size, int inputs);

// A head for `column_tokens`, which may be stored with only their rows or with a row for every token.
Linear load_head(WeightLoader& loader, const std::string& module, std::span<const TokenId> column_tokens,
                 int vocab_size, int inputs);

}  // namespace outrider
