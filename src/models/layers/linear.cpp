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

// The patch that holds the token's row, or null.
const Adaptation::Patch* patch_of(const Change& change, TokenId token) {
  const auto after = std::ranges::upper_bound(change.patches, token, {}, &Adaptation::Patch::first);
  if (after == change.patches.begin()) return nullptr;
  return token < after[-1].first + after[-1].rows.replacement->outputs ? &after[-1] : nullptr;
}

void add_low_rank_rows(Device& device, const Change& change, const EmbedOp& op) {
  const int rank = change.down->inputs;
  const Buffer memory = device.allocate(op.tokens.size() * rank);
  const Rows shrunk{memory.get(), op.output.count, rank, rank};
  device.embed({change.down.get(), op.tokens, op.scale, false, shrunk});
  device.linear({.input = shrunk, .weight = change.up.get(), .accumulate = true, .output = op.output});
}

void embed_changed(Device& device, const Change& change, EmbedOp op) {
  if (change.whole.replacement) op.table = change.whole.replacement.get();
  int done = 0;
  const auto embed_up_to = [&](int end) {
    device.embed(
        {op.table, op.tokens.subspan(done, end - done), op.scale, op.accumulate, op.output.slice(done, end - done)});
    done = end;
  };
  for (int row = 0; row < op.output.count; ++row) {
    const Adaptation::Patch* patch = patch_of(change, op.tokens[row]);
    if (patch == nullptr) continue;
    embed_up_to(row);
    const TokenId within = op.tokens[row] - patch->first;
    device.embed({patch->rows.replacement.get(), {&within, 1}, op.scale, op.accumulate, op.output.slice(done++, 1)});
  }
  embed_up_to(op.output.count);
  if (change.down) add_low_rank_rows(device, change, op);
}

}  // namespace

void Norm::apply(Device& device, Rows input, Rows output, std::span<const AdaptedRows> adapted) const {
  split_rows(
      input.count, adapted, [&](const Adaptation* adaptation) { return adapted_norm(this, adaptation) != this; },
      [&](int first, int count, const Adaptation* adaptation) {
        device.normalize(input.slice(first, count), adapted_norm(this, adaptation)->op(), Activation::kNone,
                         output.slice(first, count));
      });
}

Linear Linear::with_cap(float cap) const {
  Linear copy = *this;
  copy.cap_ = cap;
  return copy;
}

std::int64_t Linear::bytes() const {
  WeightSpec shapes = shared_->stored;
  for (WeightSpec::Part& part : shapes.parts) {
    if (shared_->transposed) std::ranges::reverse(part.matrix.shape);
  }
  return shared_->device->weight_bytes(shapes);
}

// Low-rank updates share one pass over the weights. Only rows whose adapter replaces the matrix or the norm need a
// pass of their own.
void Linear::apply(const Call& call) const {
  const auto run = [&](int first, int count, const Adaptation* adaptation, const Weight* weight, int column,
                       std::span<const UpdatedRows> updates) {
    const Norm* norm = adapted_norm(call.norm, adaptation);
    shared_->device->linear({.input = call.input.slice(first, count),
                             .norm = norm != nullptr ? std::optional(norm->op()) : std::nullopt,
                             .weight = weight,
                             .activation = call.activation,
                             .accumulate = call.accumulate,
                             .output = call.output.slice(first, count).columns(column, weight->outputs),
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
      if (column + matrix.replacement->outputs > call.output.width) continue;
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
        const EmbedOp op{&weight(), lookup.tokens.subspan(first, count), lookup.scale, lookup.accumulate,
                         lookup.output.slice(first, count)};
        adaptation != nullptr ? embed_changed(*shared_->device, adaptation->tables.at(key()), op)
                              : shared_->device->embed(op);
      });
}

}  // namespace outrider
