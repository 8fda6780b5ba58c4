#include "parallel/sharded_weight.h"

#include <utility>

#include "base/rounding.h"
#include "device/paneled_weight.h"

namespace outrider {
namespace {

using parallel::Collectives;
using parallel::Shard;

int shard_count(const Rank& rank, const WeightSpec& spec) {
  return spec.split.kind == Split::Kind::kReplicated ? 1 : rank.count();
}

}  // namespace

ShardedWeight::ShardedWeight(Rank& rank, const WeightSpec& spec)
    : rank_(&rank),
      kind_(spec.split.kind),
      outputs_(outputs_of(spec)),
      shards_(parallel::plan_shards(spec, shard_count(rank, spec))) {}

std::int64_t ShardedWeight::room_for(const Rank& rank, const WeightSpec& spec) {
  const Device& device = rank.device();
  if (shard_count(rank, spec) == 1) return device.weight_bytes(spec) * rank.count();
  if (const int experts = spec.split.bands; spec.split.kind == Split::Kind::kExpert)
    return device.weight_bytes(spec) * (rank.shares_memory() ? experts : round_up(experts, rank.count())) / experts;
  const std::vector<Shard> shards = parallel::plan_shards(spec, rank.count());
  return rank.room_for([&](int index) {
    return shards[index].is_empty() ? 0 : device.weight_bytes(parallel::cut_weight(spec, shards[index]));
  });
}

void ShardedWeight::load(Device& loader, const WeightSpec& spec) {
  if (place_ == Place::kOtherStage || own().is_empty()) return;
  Device& device = place_ == Place::kHost ? rank_->cpu() : loader;
  local_ = device.load_weight(is_whole() || kind_ == Split::Kind::kExpert ? spec : parallel::cut_weight(spec, own()));
}

std::unique_ptr<WeightUpdate> ShardedWeight::load_update(Device& loader, const UpdateSpec& spec) const {
  if (!local_) return nullptr;
  return is_whole() ? loader.load_update(*local_, spec)
                    : loader.load_update(*local_, parallel::cut_update(spec, own()));
}

void ShardedWeight::multiply(LinearOp op) const {
  op.weight = local_.get();
  if (is_whole() || kind_ == Split::Kind::kOutputs) {
    if (local_) rank_->run(op);
  } else if (kind_ == Split::Kind::kInputs) {
    all_reduce(*rank_, op.output, op.accumulate, local_ != nullptr, [&](Rows term, bool accumulate) {
      op.output = term;
      op.accumulate = accumulate;
      rank_->run(op);
    });
  } else {
    assemble(op);
  }
}

void ShardedWeight::assemble(LinearOp op) const {
  const Rows output = op.output;
  const bool accumulate = std::exchange(op.accumulate, false);
  const bool to_all = kind_ == Split::Kind::kAssembled;
  std::vector<Collectives::Block> blocks(shards_.size());
  for (int rank = 0; rank < rank_->count(); ++rank) {
    if (to_all || rank_->index() == 0 || rank_->index() == rank) blocks[rank] = {output.count, shards_[rank].outputs()};
  }
  Collectives& collectives = rank_->collectives();
  op.output = collectives.begin(blocks);
  if (local_) rank_->run(op);
  int column = 0;
  for (const Rows product : to_all ? collectives.gather_on_all() : collectives.gather_on_first()) {
    rank_->run(CopyOp{product, output.columns(column, product.width), accumulate});
    column += product.width;
  }
}

// A token's row is on one rank, and the others add zeros to it.
void ShardedWeight::embed(EmbedOp op) const {
  op.table = local_.get();
  if (is_whole()) return rank_->run(op);
  all_reduce(*rank_, op.output, false, local_ != nullptr, [&](Rows term, bool /*accumulate*/) {
    op.output = term;
    op.first_token += own().columns.front().first;
    rank_->run(op);
  });
}

void all_reduce(Rank& rank, Rows output, bool accumulate, bool has_term,
                const std::function<void(Rows term, bool accumulate)>& write_term) {
  if (rank.count() == 1) return write_term(output, accumulate);
  Collectives& collectives = rank.collectives();
  const Rows term = collectives.begin(std::vector(rank.count(), Collectives::Block{output.count, output.width}));
  if (has_term) {
    write_term(term, false);
  } else {
    rank.attempt([&] { rank.device().upload(std::vector<float>(std::size_t{1} * term.count * term.width), term); });
  }
  rank.run(CopyOp{collectives.sum(), output, accumulate});
}

}  // namespace outrider
