#pragma once

#include <optional>

#include "base/settings.h"
#include "models/layers/cached_keys.h"
#include "models/layers/pass_size.h"

namespace outrider {

// Chooses what each row attends to, by scoring small keys with small queries. Every rank does all of it.
struct Indexer {
  void shard() const;
  std::vector<Linear> with_own(std::vector<Linear> matrices) const;
  // All but its matrices.
  void add_to(PassSize& size) const;
  void plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const;
  // Each is a product's input and its norm. The second is only for `query`. Returns `chosen_rows`.
  Rows choose(ForwardContext& context, Linear::Call input, Linear::Call compressed_query, Workspace& workspace) const;

  // Gives [queries, key], or if the queries have a matrix of their own, [key, a weight for each head].
  Linear projection;
  std::optional<Linear> query;
  std::optional<Norm> query_norm;
  CachedKeys keys;
  int most = 0;
};

// The choices of the latest indexer, which stay there for later blocks.
inline Rows chosen_rows(Workspace& workspace, int rows, int most) {
  return workspace.chosen.rows(rows, 1 + most, DType::kInt32);
}

// Throws Error, naming the setting, unless it is a size of at most `most`.
int bounded_size(const Settings& config, std::string_view key, int most);

}  // namespace outrider
