#include "parallel/executor.h"

#include <algorithm>
#include <utility>

namespace outrider::parallel {
namespace {

using LocalWeight = LocalShards::LocalWeight;
using LocalUpdate = LocalShards::LocalUpdate;
using LocalCache = LocalShards::LocalCache;

Rows columns_of(Rows rows, Range range) { return rows.columns(range.first, range.count); }

Range tokens_of(const Shard& shard) { return shard.is_empty() ? Range{} : shard.columns.front(); }

}  // namespace

Executor::Executor(Device& device, LocalShards& locals, Link& host, std::unique_ptr<Link> direct)
    : device_(device),
      locals_(locals),
      rank_(host.rank()),
      ranks_(host.ranks()),
      collectives_(device, host, std::move(direct)) {}

template <typename Work>
void Executor::attempt(const Work& work) {
  try {
    work();
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    if (report_.error.empty()) report_.error = error.what();
  }
}

Report Executor::run(const Batch& batch) {
  for (const Command& command : batch) {
    const auto execute_held = [&] { std::visit([this](const auto& held) { execute(held); }, command); };
    // These exchange results, and so guard only their own work.
    if (std::holds_alternative<command::Linear>(command) || std::holds_alternative<command::Embed>(command) ||
        std::holds_alternative<command::MixExperts>(command)) {
      execute_held();
    } else {
      attempt(execute_held);
    }
  }
  attempt([&] { device_.synchronize(); });
  return std::exchange(report_, {});
}

void Executor::execute(const command::Allocate& command) { locals_.add_buffer(command.address, command.floats); }

void Executor::execute(const command::Free& command) { locals_.free_buffer(command.address); }

void Executor::execute(const command::BeginLoading& /*command*/) { loader_ = device_.make_loader(); }

void Executor::execute(const command::LoadWeight& command) {
  std::unique_ptr<Weight> own = command.own.parts.empty() ? nullptr : loader().load_weight(command.own);
  if (own) report_.loaded_bytes += own->bytes;
  locals_.add(command.id, LocalWeight{command.kind, command.shards, std::move(own)});
}

void Executor::execute(const command::LoadUpdate& command) {
  const auto& weight = locals_.get<LocalWeight>(command.weight);
  std::unique_ptr<WeightUpdate> own =
      weight.own ? loader().load_update(*weight.own, cut_update(command.spec, weight.shards[rank_])) : nullptr;
  if (own) report_.loaded_bytes += own->bytes;
  locals_.add(command.id, LocalUpdate{std::move(own)});
}

void Executor::execute(const command::MakeCache& command) {
  const HeadShard heads = shard_heads(command.shape, rank_, ranks_);
  auto own = heads.keys.count > 0 ? device_.make_cache(cut_cache(command.shape, heads), command.slots) : nullptr;
  locals_.add(command.id, LocalCache{heads, std::move(own), command.shape.head_dim});
}

void Executor::execute(const command::Release& command) { locals_.release(command.id); }

void Executor::execute(const command::Upload& command) { device_.upload(command.values, locals_.own(command.target)); }

void Executor::execute(const command::UsePlan& command) {
  plan_index_ = command.index;
  if (command.is_new) plans_.at(plan_index_) = command.plan;
}

// Each rank looks up the tokens that it holds, and all put the rows back in order.
void Executor::execute(const command::Embed& command) {
  const auto& table = locals_.get<LocalWeight>(command.table);
  const EmbedOp& op = command.op;
  const int width = op.output.width;
  std::vector<Collectives::Block> blocks(ranks_, {0, width});
  std::vector<int> order(command.tokens.size());
  std::vector<TokenId> own_tokens;
  int gathered = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    const Range held = tokens_of(table.shards[rank]);
    for (std::size_t row = 0; row < command.tokens.size(); ++row) {
      if (command.tokens[row] < held.first || command.tokens[row] >= held.end()) continue;
      order[row] = gathered++;
      ++blocks[rank].count;
      if (rank == rank_) own_tokens.push_back(command.tokens[row] - held.first);
    }
  }
  const Rows own = collectives_.begin(blocks);
  if (own.count > 0) attempt([&] { device_.embed({table.own.get(), own_tokens, op.scale, false, own}); });
  const Rows all{collectives_.gather_on_all().front().data, gathered, width, width};
  attempt([&] {
    const Rows output = locals_.own(op.output);
    if (!op.accumulate) return device_.gather_rows(all, order, output);
    const Buffer memory = device_.allocate(order.size() * width);
    const Rows ordered{memory.get(), output.count, width, width};
    device_.gather_rows(all, order, ordered);
    device_.add_rows(ordered, output);
  });
}

void Executor::execute(const command::Normalize& command) {
  device_.normalize(locals_.own(command.input), locals_.own(command.norm), command.activation,
                    locals_.own(command.output));
}

void Executor::execute(const command::Linear& command) {
  const auto& weight = locals_.get<LocalWeight>(command.weight);
  if (weight.kind == Split::Kind::kInputs) {
    return sum_terms(command.op.output, command.op.accumulate, weight.own != nullptr,
                     [&](Rows term) { multiply(command, weight, term, false); });
  }
  const std::vector<Range>& columns = weight.shards[rank_].columns;
  if (weight.kind != Split::Kind::kOutputs || columns.size() > 1) return assemble_products(command, weight);
  if (columns.empty()) return;
  attempt([&] {
    multiply(command, weight, columns_of(locals_.own(command.op.output), columns.front()), command.op.accumulate);
  });
}

void Executor::multiply(const command::Linear& command, const LocalWeight& weight, Rows output, bool accumulate) {
  std::vector<UpdatedRows> updates;
  updates.reserve(command.updates.size());
  for (const auto& [rows, id] : command.updates)
    updates.push_back({rows.first, rows.count, locals_.get<LocalUpdate>(id).own.get()});
  LinearOp op = command.op;
  op.input = columns_of(locals_.own(op.input), weight.shards[rank_].inputs);
  op.norm = locals_.own(op.norm);
  op.weight = weight.own.get();
  op.accumulate = accumulate;
  op.output = output;
  op.updates = updates;
  device_.linear(op);
}

// Every rank holds a part of every expert, and routes alike.
void Executor::execute(const command::MixExperts& command) {
  const bool has_term = locals_.get<LocalWeight>(command.experts.front().up).own != nullptr;
  sum_terms(command.op.output, command.op.accumulate, has_term, [&](Rows term) { mix(command, term); });
}

void Executor::mix(const command::MixExperts& command, Rows output) {
  const auto own_weight = [&](ObjectId id) { return locals_.get<LocalWeight>(id).own.get(); };
  const auto own_update = [&](ObjectId id) { return id != 0 ? locals_.get<LocalUpdate>(id).own.get() : nullptr; };
  std::vector<ExpertsOp::Expert> experts;
  experts.reserve(command.experts.size());
  for (const auto [up, down] : command.experts) experts.push_back({own_weight(up), own_weight(down)});
  std::vector<std::vector<ExpertsOp::Update>> updates(command.runs.size());
  std::vector<ExpertsOp::UpdatedRun> runs;
  for (const auto& [rows, ids] : command.runs) {
    std::vector<ExpertsOp::Update>& own = updates[runs.size()];
    for (const auto [up, down] : ids) own.push_back({own_update(up), own_update(down)});
    runs.push_back({rows.first, rows.count, own});
  }
  ExpertsOp op = command.op;
  op.input = locals_.own(op.input);
  op.scores = locals_.own(op.scores);
  op.experts = experts;
  op.accumulate = false;
  op.output = output;
  op.gating.bias = locals_.own(op.gating.bias);
  op.updates = runs;
  device_.mix_experts(op);
}

template <typename Write>
void Executor::sum_terms(Rows output, bool accumulate, bool has_term, const Write& write) {
  const Rows own = collectives_.begin(std::vector(ranks_, Collectives::Block{output.count, output.width}));
  attempt([&] {
    if (has_term) return write(own);
    device_.upload(std::vector<float>(static_cast<std::size_t>(own.count) * own.width), own);
  });
  const Rows total = collectives_.sum();
  attempt([&] { place(total, locals_.own(output), accumulate); });
}

void Executor::assemble_products(const command::Linear& command, const LocalWeight& weight) {
  const bool stays = weight.kind == Split::Kind::kOutputs;
  const bool gets_all = weight.kind == Split::Kind::kAssembled || (!stays && rank_ == 0);
  std::vector<Collectives::Block> blocks(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (gets_all || rank == rank_) blocks[rank] = {command.op.output.count, weight.shards[rank].outputs()};
  }
  const Rows own = collectives_.begin(blocks);
  if (weight.own) attempt([&] { multiply(command, weight, own, false); });
  const auto put_back = [&](Rows product, const Shard& shard) {
    for (int taken = 0; const Range range : shard.columns) {
      place(product.columns(taken, range.count), columns_of(locals_.own(command.op.output), range),
            command.op.accumulate);
      taken += range.count;
    }
  };
  if (stays) return attempt([&] { put_back(own, weight.shards[rank_]); });
  const std::span<const Rows> products =
      weight.kind == Split::Kind::kVocabulary ? collectives_.gather_on_first() : collectives_.gather_on_all();
  for (std::size_t rank = 0; rank < products.size(); ++rank)
    attempt([&] { put_back(products[rank], weight.shards[rank]); });
}

void Executor::place(Rows values, Rows target, bool accumulate) {
  accumulate ? device_.add_rows(values, target) : device_.copy_rows(values, target);
}

void Executor::execute(const command::WriteCache& command) {
  const auto& [heads, cache, head_dim] = locals_.get<LocalCache>(command.cache);
  if (!cache) return;
  CacheWriteOp op = command.op;
  op.queries = columns_of(locals_.own(op.queries), heads.queries);
  op.keys = columns_of(locals_.own(op.keys), heads.keys);
  op.values = columns_of(locals_.own(op.values), heads.keys);
  op.query_norm = locals_.own(op.query_norm);
  op.key_norm = locals_.own(op.key_norm);
  op.rotation = locals_.own(op.rotation);
  op.cache = cache.get();
  device_.write_cache(plans_.at(plan_index_), op);
}

void Executor::execute(const command::Attend& command) {
  const auto& [heads, cache, head_dim] = locals_.get<LocalCache>(command.cache);
  if (!cache) return;
  AttentionOp op = command.op;
  const int value_dim = op.output.width / (op.queries.width / head_dim);
  op.queries = columns_of(locals_.own(op.queries), heads.queries);
  op.output = locals_.own(op.output).columns(heads.queries.first / head_dim * value_dim,
                                             heads.queries.count / head_dim * value_dim);
  op.cache = cache.get();
  if (op.sinks != nullptr) op.sinks = locals_.own(op.sinks) + heads.queries.first / head_dim;
  device_.attend(plans_.at(plan_index_), op);
}

void Executor::execute(const command::GatherRows& command) {
  device_.gather_rows(locals_.own(command.source), command.rows, locals_.own(command.target));
}

void Executor::execute(const command::CopyRows& command) {
  place(locals_.own(command.source), locals_.own(command.target), command.accumulate);
}

void Executor::execute(const command::CopySlots& command) {
  const auto& cache = locals_.get<LocalCache>(command.cache);
  if (cache.own) device_.copy_slots(*cache.own, command.copies);
}

void Executor::execute(const command::ReportMemory& /*command*/) { report_.memory = device_.memory(); }

void Executor::execute(const command::MeasureBandwidth& /*command*/) {
  report_.bandwidth = device_.measure_bandwidth();
}

void Executor::execute(const command::Stop& /*command*/) {}

}  // namespace outrider::parallel
