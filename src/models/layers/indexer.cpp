#include "models/layers/indexer.h"

#include "base/error.h"

namespace outrider {

void Indexer::shard() const {
  projection.split({Split::Kind::kReplicated});
  if (query) query->split({Split::Kind::kReplicated});
}

std::vector<Linear> Indexer::with_own(std::vector<Linear> matrices) const {
  matrices.push_back(projection);
  if (query) matrices.push_back(*query);
  return matrices;
}

void Indexer::add_to(PassSize& size) const {
  size.operations_per_pair += 2.0 * (query ? query->outputs() : projection.outputs() - keys.dim) / keys.ratio();
  size.cache_bytes_per_token += keys.bytes_per_token();
}

void Indexer::plan_buffers(BufferPlan& plan, Workspace& workspace, int rows) const {
  plan.add_activations(workspace.attended, rows, projection.outputs() + (query ? query->outputs() : 0));
  keys.plan_buffers(plan, workspace.pooled, rows);
  plan.add_storage(workspace.chosen, rows, 1 + most, DType::kInt32);
}

Rows Indexer::choose(ForwardContext& context, Linear::Call input, Linear::Call compressed_query,
                     Workspace& workspace) const {
  const int rows = input.input.count;
  const int query_width = query ? query->outputs() : projection.outputs() - keys.token_width();
  const Rows all = workspace.attended.rows(rows, projection.outputs() + (query ? query_width : 0));
  const Rows queries = all.columns(0, query_width);
  input.output = all.columns(all.width - projection.outputs(), projection.outputs());
  input.adapted = compressed_query.adapted = context.adapted;
  projection.apply(input);
  compressed_query.output = queries;
  if (query) query->apply(compressed_query);

  position_heads(context.rank, keys.rotation_of(context, queries), address_of(query_norm), context.adapted);
  const PagedEntries entries = keys.store(context, all.columns(query_width, keys.token_width()), workspace.pooled);
  const int first_weight = query_width + keys.token_width();
  const Rows chosen = chosen_rows(workspace, rows, most);
  context.rank.run(
      IndexOp{queries, all.columns(first_weight, all.width - first_weight), entries, chosen, &context.batch});
  return chosen;
}

int bounded_size(const Settings& config, std::string_view key, int most) {
  const int size = config.size(key);
  if (size > most) fail("{} gives a {} of {}, but at most {} is supported", config.origin(), key, size, most);
  return size;
}

}  // namespace outrider
