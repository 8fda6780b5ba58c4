#include "speculation/proposers/dflash.h"

#include <utility>
#include <vector>

#include "speculation/proposers/dflash_head.h"
#include "speculation/proposers/state_track.h"

namespace outrider {
namespace {

// The block's keys borrow the slots after the context, and the next step's context replaces them.
class DflashTrack final : public StateTrack {
 public:
  DflashTrack(const Stream& followed, int computed, StateStore& store, BlockTags& tags, const DflashHead& head)
      : StateTrack(followed, computed, store, tags), head_(head) {}

  bool can_guess() const override { return guesses_ == 0 && StateTrack::can_guess(); }
  void add_context(DraftPass& pass) override { add_waiting(pass, ready()); }

  void add_guess(DraftPass& pass) override {
    ++guesses_;
    std::vector<TokenId> tokens(head_.rows, head_.mask_token);
    tokens.front() = stream.last();
    add_shifted(pass, tokens, stream.length());
    for (int ahead = 0; ahead < head_.rows; ++ahead) pass.batch.rows[pass.batch.size() - 1 - ahead].ahead = ahead;
    pass.add_outputs(head_.rows);
  }

 private:
  const DflashHead& head_;
};

class DflashProposer final : public NeuralProposer {
 public:
  DflashProposer(Rank& rank, DflashHead head)
      : NeuralProposer(rank, head.column_tokens),
        head_(std::move(head)),
        states_(rank.device()),
        residual_(rank.device()) {}

  Needs needs() const override {
    return {.taps = head_.taps,
            .every_position = true,
            .cache_bytes_per_slot = head_.backbone.cache().bytes_per_slot(),
            .longest_chain = head_.rows - head_.first_guess,
            .block_rows = head_.rows};
  }

  PassSize pass_size() const override {
    PassSize size = head_.backbone.pass_size();
    size.body.add(head_.reduce);
    size.head.add(head_.head);
    if (head_.processor) head_.processor->add_to(size, needs().longest_chain);
    return size;
  }

  void plan_buffers(BufferPlan& plan, const Limits& limits) override {
    store().plan_buffers(plan, 0, StateTrack::lent_rows(limits), head_.reduce.inputs());
    plan.add_activations(states_, limits.rows, head_.reduce.inputs());
    plan.add_activations(residual_, limits.rows, head_.reduce.outputs());
    head_.backbone.plan_buffers(plan, limits.rows, head_.reduce.outputs());
    if (head_.processor) head_.processor->plan_buffers(plan);
  }

  void allocate_cache(int blocks, int block_size) override {
    head_.backbone.cache().allocate(blocks * block_size);
    tags_.set_block_size(block_size);
  }

  std::unique_ptr<Track> follow(const Stream& stream, int computed) override {
    return std::make_unique<DflashTrack>(stream, computed, store(), tags_, head_);
  }

  Output forward(const Input& input) override {
    const Rows residual = residual_.rows(input.batch.size(), head_.reduce.outputs());
    if (input.batch.output_rows().size() == 0) {
      cache_context(input, residual);
      return {.head = &head_.head};
    }
    head_.embedding.look_up({.tokens = input.batch.tokens(), .scale = head_.embedding_scale, .output = residual});
    const Rows outputs = head_.backbone.forward(input.batch, residual, {input.adapted});
    head_.final_norm.apply(rank(), outputs, outputs, input.adapted);
    return {outputs, &head_.head, nullptr, head_.rows, head_.first_guess, head_.processor.get()};
  }

 private:
  void cache_context(const Input& input, Rows context) {
    const Rows states = states_.rows(context.count, head_.reduce.inputs());
    store().read(input.state_rows, states);
    head_.reduce.apply({.input = states, .output = context, .adapted = input.adapted});
    head_.context_norm.apply(rank(), context, context, input.adapted);
    head_.backbone.cache_rows(input.batch, context, input.adapted);
  }

  DflashHead head_;
  BlockTags tags_;
  Scratch states_;
  Scratch residual_;
};

}  // namespace

std::unique_ptr<NeuralProposer> make_dflash_proposer(const Settings& config, WeightLoader& loader,
                                                     const DraftTarget& target) {
  return std::make_unique<DflashProposer>(loader.rank(), load_dflash_head(config, loader, target));
}

}  // namespace outrider
