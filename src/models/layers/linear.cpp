#include "models/layers/linear.h"

#include <algorithm>

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

using Change = Adaptation::Change;

const Change* find(const std::unordered_map<const void*, Change>& changes, const void* key) {
  const auto found = changes.find(key);
  return found == changes.end() ? nullptr : &found->second;
}

void embed_patches(const Change& change, EmbedOp op) {
  op.clears = false;
  for (const auto& [first, rows] : change.patches) {
    op.first_token = first;
    rows.replacement->embed(op);
  }
}

void add_low_rank_rows(Rank& rank, const Change& change, const EmbedOp& op) {
  const int width = change.down->local_inputs();
  Buffer memory;
  rank.attempt([&] { memory = rank.device().allocate(std::size_t{1} * op.output.count * width); });
  const Rows shrunk{memory.get(), op.output.count, width, width};
  change.down->embed({.tokens = op.tokens, .scale = op.scale, .output = shrunk});
  change.up->multiply({.input = shrunk, .accumulate = true, .output = op.output});
}

}  // namespace

void Norm::apply(Rank& rank, Rows input, Rows output, std::span<const AdaptedRows> adapted) const {
  split_rows(
      input.count, adapted, [&](const Adaptation* adaptation) { return adapted_norm(this, adaptation) != this; },
      [&](int first, int count, const Adaptation* adaptation) {
        rank.run(NormalizeOp{input.slice(first, count), adapted_norm(this, adaptation)->op(), Activation::kNone,
                             output.slice(first, count)});
      });
}

void Scale::apply(Rank& rank, Rows input, bool accumulate, Rows output) const {
  if (value_)
    return rank.run(MultiplyOp{input, {value_.get(), input.count, 1, 0}, Activation::kNone, accumulate, output});
  if (accumulate || input.data != output.data) rank.run(CopyOp{input, output, accumulate});
}

Linear Linear::with_cap(float cap) const {
  Linear copy = *this;
  copy.cap_ = cap;
  return copy;
}

WeightSpec Linear::shapes() const {
  WeightSpec shapes = shared_->stored;
  for (WeightSpec::Part& part : shapes.parts) {
    if (shared_->transposed) std::ranges::reverse(part.matrix.shape);
  }
  return shapes;
}

void Linear::split(const Split& split) const {
  shared_->stored.split = split;
  shared_->weight.emplace(rank(), shapes());
}

void Linear::plan_exchange(BufferPlan& plan, int rows, int width) const {
  if (rank().count() > 1) rank().collectives().plan_buffers(plan, std::int64_t{rows} * width);
}

// Low-rank updates share one pass over the weights. Only rows whose adapter replaces the matrix or the norm need a
// pass of their own.
void Linear::apply(const Call& call) const {
  report(call.input, call.norm);
  const auto run = [&](int first, int count, const Adaptation* adaptation, const ShardedWeight* weight, int column,
                       std::span<const UpdatedRows> updates) {
    const Norm* norm = adapted_norm(call.norm, adaptation);
    weight->multiply({.input = call.input.slice(first, count),
                      .norm = norm != nullptr ? std::optional(norm->op()) : std::nullopt,
                      .activation = call.activation,
                      .accumulate = call.accumulate,
                      .output = call.output.slice(first, count).columns(column, weight->local_outputs()),
                      .updates = updates,
                      .cap = cap_});
  };
  const auto replacement = [&](const Adaptation* adaptation) {
    const Change* change = adaptation != nullptr ? find(adaptation->products, key()) : nullptr;
    return change != nullptr ? change->whole.replacement.get() : nullptr;
  };
  const auto is_apart = [&](const Adaptation* adaptation) {
    return replacement(adaptation) != nullptr || adapted_norm(call.norm, adaptation) != call.norm;
  };
  split_rows(call.input.count, call.adapted, is_apart, [&](int first, int count, const Adaptation* adaptation) {
    std::vector<UpdatedRows> updates;
    for (const AdaptedRows& rows : call.adapted) {
      const Change* change =
          rows.first >= first && rows.first < first + count ? find(rows.adaptation->products, key()) : nullptr;
      if (change != nullptr && change->whole.update)
        updates.push_back({rows.first - first, rows.count, change->whole.update.get()});
    }
    run(first, count, adaptation, replacement(adaptation) != nullptr ? replacement(adaptation) : &weight(), 0, updates);
  });

  for (const AdaptedRows& rows : call.adapted) {
    const Change* change = find(rows.adaptation->products, key());
    if (change == nullptr) continue;
    for (const auto& [column, matrix] : change->patches) {
      if (column + matrix.replacement->outputs() > call.output.width) continue;
      const UpdatedRows update{0, rows.count, matrix.update.get()};
      run(rows.first, rows.count, rows.adaptation, matrix.replacement.get(), column,
          {&update, matrix.update ? 1U : 0U});
    }
  }
}

void Linear::look_up(const Lookup& lookup) const {
  split_rows(
      lookup.output.count, lookup.adapted,
      [&](const Adaptation* adaptation) { return adaptation->tables.contains(key()); },
      [&](int first, int count, const Adaptation* adaptation) {
        const Change* change = adaptation != nullptr ? &adaptation->tables.at(key()) : nullptr;
        const Rows output = lookup.output.slice(first, count);
        EmbedOp op{.tokens = lookup.tokens.slice(first, count),
                   .scale = lookup.scale,
                   .output = lookup.addends.value_or(lookup.output).slice(first, count)};
        (change != nullptr && change->whole.replacement ? *change->whole.replacement : weight()).embed(op);
        if (change != nullptr) embed_patches(*change, op);
        if (lookup.addends) rank().run(CopyOp{op.output, output, true});
        op.output = output;
        if (change != nullptr && change->down) add_low_rank_rows(rank(), *change, op);
      });
}

}  // namespace outrider
