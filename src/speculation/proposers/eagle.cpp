#include "speculation/proposers/eagle.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "models/layers/adaptation.h"
#include "speculation/proposers/eagle_head.h"
#include "speculation/proposers/state_track.h"

namespace outrider {
namespace {

class EagleTrack final : public StateTrack {
 public:
  using StateTrack::StateTrack;

  // The first guess runs the waiting states, and each later one the output before it.
  void add_guess(DraftPass& pass) override {
    if (guesses_++ == 0) {
      add_waiting(pass, ready());
    } else {
      const TokenId token = stream.last();
      add_shifted(pass, {&token, 1}, stream.length() - 1);
      pass.state_rows.push_back({stream.slot});
    }
    pass.add_output(stream);
  }
};

class ParallelEagleTrack final : public StateTrack {
 public:
  ParallelEagleTrack(const Stream& followed, int computed, StateStore& store, BlockTags& tags,
                     const EagleHead::Mask& mask)
      : StateTrack(followed, computed, store, tags), mask_(mask) {}

  bool can_guess() const override { return guesses_ == 0 && StateTrack::can_guess(); }

  // The masks cannot directly follow rows of which the step in flight may accept only some. The last waiting state is
  // that of the last that it does accept.
  void add_context(DraftPass& pass) override {
    if (stream.uncertain() > 0) add_waiting(pass, ready() - 1);
  }

  void add_guess(DraftPass& pass) override {
    ++guesses_;
    const int first = stream.length() - ready();
    std::vector<TokenId> tokens;
    for (int position = first; position < stream.length() - 1; ++position) tokens.push_back(stream.at(position));
    tokens.push_back(stream.last());
    tokens.insert(tokens.end(), mask_.guesses - 1, mask_.token);
    add_shifted(pass, tokens, first);
    pass.state_rows.resize(pass.batch.size(), {-1});
    pass.add_outputs(mask_.guesses);
  }

 private:
  const EagleHead::Mask& mask_;
};

class EagleProposer final : public NeuralProposer {
 public:
  EagleProposer(Rank& rank, EagleHead head)
      : NeuralProposer(rank, head.column_tokens),
        head_(std::move(head)),
        hidden_(head_.head.inputs()),
        residual_width_((head_.mixer ? head_.mixer->streams : 1) * hidden_),
        target_width_(head_.reduce ? head_.reduce->inputs() : residual_width_),
        states_(rank.device()),
        pairs_(rank.device()),
        residual_(rank.device()),
        mixed_(rank.device()) {}

  Needs needs() const override {
    Needs needs{
        .taps = head_.taps, .every_position = true, .cache_bytes_per_slot = head_.backbone.cache().bytes_per_slot()};
    if (head_.mask) needs.longest_chain = needs.block_rows = head_.mask->guesses;
    return needs;
  }

  PassSize pass_size() const override {
    PassSize size = head_.backbone.pass_size();
    if (head_.fuse) size.body.add(*head_.fuse);
    size.head.add(head_.head);
    return size;
  }

  void plan_buffers(BufferPlan& plan, const Limits& limits) override {
    const int widest = std::max(target_width_, residual_width_);
    store().plan_buffers(plan, limits.sequences, StateTrack::lent_rows(limits), widest);
    plan.add_activations(states_, limits.rows, widest);
    plan.add_activations(pairs_, limits.rows, 2 * hidden_);
    plan.add_activations(residual_, limits.rows, residual_width_);
    if (head_.mixer) plan.add_activations(mixed_, limits.rows, head_.mixer->scratch_width());
    head_.backbone.plan_buffers(plan, limits.rows, hidden_);
  }

  void allocate_cache(int blocks, int block_size) override {
    head_.backbone.cache().allocate(blocks * block_size);
    tags_.set_block_size(block_size);
  }

  std::unique_ptr<Track> follow(const Stream& stream, int computed) override {
    if (head_.mask) return std::make_unique<ParallelEagleTrack>(stream, computed, store(), tags_, *head_.mask);
    return std::make_unique<EagleTrack>(stream, computed, store(), tags_);
  }

  Output forward(const Input& input) override {
    const Rows states = states_.rows(input.batch.size(), input.depth == 0 ? target_width_ : residual_width_);
    if (head_.mask) {
      const std::vector<FutureInt> zeros(states.count);
      rank().run(GatherOp{{head_.mask->state.get(), 1, states.width, states.width}, {zeros}, states});
    }
    store().read(input.state_rows, states);
    Rows outputs = run_layers(input.batch, states, input.depth == 0, input.adapted);
    const std::vector<AdaptedRows> adapted = select_adapted_rows(input.adapted, input.batch.output_rows().values);
    const Norm* norm = address_of(head_.final_norm);
    if (head_.mask) return {outputs, &head_.head, norm, head_.mask->guesses};
    if (norm != nullptr && head_.output_is_normalized)
      std::exchange(norm, nullptr)->apply(rank(), outputs, outputs, adapted);
    store().keep_outputs(outputs, input.batch);
    if (head_.mixer && outputs.count > 0)
      outputs =
          head_.mixer->read(rank(), outputs, adapted, mixed_.rows(outputs.count, head_.mixer->scratch_width())).input;
    return {outputs, &head_.head, norm};
  }

 private:
  const Linear* whole_head() const override {
    return head_.column_tokens.empty() && !head_.mask ? &head_.head : nullptr;
  }

  void fuse_streams(Rows embedded, Rows states, Rows residual, std::span<const AdaptedRows> adapted) const {
    for (int first = 0; first < residual_width_; first += hidden_) {
      const Rows stream = residual.columns(first, hidden_);
      head_.fuse->apply({.input = states.columns(first, hidden_),
                         .norm = address_of(head_.feature_norm),
                         .output = stream,
                         .adapted = adapted});
      head_.embedding_projection->apply({.input = embedded, .accumulate = true, .output = stream, .adapted = adapted});
    }
  }

  Rows run_layers(const PagedBatch& batch, Rows states, bool from_target, std::span<const AdaptedRows> adapted) {
    const auto normalize = [&](Rows rows, const std::optional<Norm>& norm) {
      if (norm) norm->apply(rank(), rows, rows, adapted);
    };
    const Rows residual = residual_.rows(states.count, residual_width_);
    const Rows pairs = pairs_.rows(states.count, 2 * hidden_);
    const Rows embedded = pairs.columns(0, hidden_);
    const Rows features = pairs.columns(hidden_, hidden_);
    head_.embedding.look_up({.tokens = batch.tokens(), .output = embedded});
    normalize(embedded, head_.embedding_norm);
    if (head_.mixer) {
      fuse_streams(embedded, states, residual, adapted);
      return head_.backbone.forward(batch, residual, {adapted});
    }

    for (int part = 0; from_target && part < std::ssize(head_.state_norms); ++part) {
      const int width = states.width / static_cast<int>(head_.state_norms.size());
      normalize(states.columns(part * width, width), head_.state_norms[part]);
    }
    if (from_target && head_.reduce) {
      head_.reduce->apply({.input = states, .output = features, .adapted = adapted});
    } else {
      rank().run(CopyOp{states, features});
    }
    if (head_.fuse) {
      normalize(features, head_.feature_norm);
      head_.fuse->apply({.input = pairs, .output = residual, .adapted = adapted});
      return head_.backbone.forward(batch, residual, {adapted});
    }
    if (!head_.residual_is_normalized) rank().run(CopyOp{features, residual});
    normalize(features, head_.feature_norm);
    if (head_.residual_is_normalized) rank().run(CopyOp{features, residual});
    return head_.backbone.forward(batch, residual, {adapted, pairs});
  }

  EagleHead head_;
  int hidden_;
  int residual_width_;
  int target_width_;  // Of the states that it reads from the target.
  BlockTags tags_;
  Scratch states_;
  Scratch pairs_;
  Scratch residual_;
  Scratch mixed_;
};

}  // namespace

std::unique_ptr<NeuralProposer> make_eagle_proposer(const Settings& config, WeightLoader& loader,
                                                    const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.rank(), load_eagle_head(config, loader, target));
}

std::unique_ptr<NeuralProposer> make_eagle3_proposer(const Settings& config, WeightLoader& loader,
                                                     const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.rank(), load_eagle3_head(config, loader, target));
}

std::unique_ptr<NeuralProposer> make_mtp_proposer(const Settings& /*config*/, WeightLoader& loader,
                                                  const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.rank(), load_mtp_head(loader, target));
}

}  // namespace outrider
