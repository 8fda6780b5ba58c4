#include "speculation/proposers/column_tokens.h"

#include "base/error.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

std::int64_t rows_of(const HostTensor* tensor) {
  return tensor == nullptr || tensor->shape.empty() ? 0 : tensor->shape[0];
}

}  // namespace

std::vector<TokenId> read_column_tokens(WeightLoader& loader, const std::string& name, std::optional<int> columns,
                                        bool as_offsets, int vocab_size) {
  std::vector<TokenId> tokens;
  const std::int64_t length = columns ? *columns : rows_of(loader.find(name));
  for (const std::int64_t value : loader.take(name, {length}).to_integers()) {
    const std::int64_t base = as_offsets ? std::ssize(tokens) : 0;
    if (value < -base || value >= vocab_size - base) {
      fail("entry {} of {} in {} names a token outside the model's {}; this head was made for another model",
           tokens.size(), name, loader.origin(), vocab_size);
    }
    tokens.push_back(static_cast<TokenId>(base + value));
  }
  if (tokens.empty()) fail("tensor {} of {} is empty; fetch the head again", name, loader.origin());
  return tokens;
}

std::vector<TokenId> read_token_map(WeightLoader& loader, int truncated_size, const std::string& module,
                                    int vocab_size) {
  const bool truncated = truncated_size < vocab_size;
  if (!loader.has("token_map") && (!truncated || loader.is_dummy())) return {};
  const std::optional<int> columns = truncated ? std::optional(truncated_size) : std::nullopt;
  std::vector<TokenId> tokens = read_column_tokens(loader, "token_map", columns, false, vocab_size);
  if (!truncated && rows_of(loader.find(module + ".weight")) == vocab_size) return {};
  return tokens;
}

Linear load_rows(WeightLoader& loader, const std::string& module, std::span<const TokenId> column_tokens,
                 int vocab_size, int inputs) {
  const HostTensor whole = loader.take(module + ".weight", {vocab_size, inputs});
  return loader.linear(WeightSpec{.parts = {{select_rows(whole, {column_tokens.begin(), column_tokens.end()})}},
                                  .split = {Split::Kind::kVocabulary}});
}

Linear load_head(WeightLoader& loader, const std::string& module, std::span<const TokenId> column_tokens,
                 int vocab_size, int inputs) {
  if (column_tokens.empty()) return loader.tokens({module, vocab_size}, inputs);
  if (std::ssize(column_tokens) == vocab_size || rows_of(loader.find(module + ".weight")) != vocab_size) {
    return loader.tokens({module, static_cast<int>(column_tokens.size())}, inputs);
  }
  return load_rows(loader, module, column_tokens, vocab_size, inputs);
}

}  // namespace outrider
