#include "speculation/proposers/draft_model.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/complete_config.h"
#include "models/config.h"
#include "models/families.h"
#include "speculation/proposers/block_tags.h"
#include "speculation/proposers/recurrent_track.h"

namespace outrider {
namespace {

// Models that share a tokenizer differ by less than this in padding and added tokens.
constexpr int kLargestPadding = 2048;

class DraftModelProposer final : public NeuralProposer {
 public:
  DraftModelProposer(Model model, int context)
      : NeuralProposer(model.rank()), model_(std::move(model)), context_(context) {}

  Needs needs() const override { return {.cache_bytes_per_slot = model_.cache().bytes_per_slot()}; }
  PassSize pass_size() const override { return model_.pass_size(); }
  void plan_buffers(BufferPlan& plan, const Limits& limits) override {
    model_.plan_buffers(plan, limits.rows);
    states_ = recurrent_tracks_.plan(limits.sequences);
    model_.recurrent_cache().plan_states(plan, states_);
  }

  void allocate_cache(int blocks, int block_size) override {
    model_.cache().allocate(blocks * block_size);
    model_.recurrent_cache().allocate(states_, false);
    tags_.set_block_size(block_size);
  }

  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    if (model_.recurrent_cache().layers() > 0) return recurrent_tracks_.follow(stream, context_, tags_.block_size());
    return std::make_unique<ModelTrack>(stream, *this);
  }

  Output forward(const Input& input) override {
    return {model_.forward(input.batch, {.adapted = input.adapted, .between_layers = input.between_layers}),
            &model_.head()};
  }

 private:
  const Linear* whole_head() const override { return &model_.head(); }

  class ModelTrack final : public Track {
   public:
    ModelTrack(const Stream& followed, DraftModelProposer& owner)
        : Track(followed), tags_(owner.tags_), context_(owner.context_) {}

    bool can_guess() const override {
      return stream.length() <= context_ && tags_.has_room_to_guess(stream) &&
             (!has_guessed_ || cached_ + cached_chain_ >= tags_.begin_of(stream));
    }
    int backlog() const override { return stream.length() - next_position() - (has_guessed_ ? 0 : stream.uncertain()); }

    void add_guess(DraftPass& pass) override {
      const int first = next_position();
      add_rows(pass, first, stream.length() - first);
      pass.add_output(stream);
      cached_ = stream.chain_begin();
      cached_chain_ = static_cast<int>(stream.chain.size());
      has_guessed_ = true;
    }

    // As far as a long prompt has blocks yet.
    void add_backlog(DraftPass& pass, int rows) override {
      const int first = next_position();
      rows = std::min(rows, std::min(stream.first_possible_last(), tags_.end_of(stream)) - first);
      if (rows <= 0 || !can_guess()) return;
      add_rows(pass, first, rows);
      cached_ = first + rows;
    }

    std::vector<int> expect_states(int /*end*/, int /*count*/) override {
      chain_in_flight_ = std::exchange(cached_chain_, 0);
      has_guessed_ = false;
      return {};
    }

    // Blocks are tagged only now, since a step may be abandoned. The drafts that were accepted stay in the cache.
    // Skipping what the target has given back saves `next_position` from hashing it again in every step.
    void advance(int /*computed*/, int accepted_chain) override {
      cached_ = std::max(cached_ + std::min(chain_in_flight_, accepted_chain), tags_.begin_of(stream));
      cached_ = std::min(cached_, stream.committed());
      tags_.set(stream, tagged_, 0, cached_);
    }

   private:
    // Streams share their prefix's blocks, so another may fill them at any time. The last token must be run, or run
    // again, to give logits.
    int next_position() const {
      if (has_guessed_) return cached_ + cached_chain_;
      return std::min(
          std::max({cached_, tags_.begin_of(stream), tags_.held_until(stream, tagged_, stream.committed() - 1)}),
          stream.first_possible_last());
    }

    void add_rows(DraftPass& pass, int first, int count) {
      tags_.clear(stream, first, first + count);
      pass.add_rows(stream, first, count, tags_.begin_of(stream));
    }

    BlockTags& tags_;
    int context_;
    int cached_ = 0;        // Positions before the chain.
    int cached_chain_ = 0;  // Its tokens after those.
    int chain_in_flight_ = 0;
    bool has_guessed_ = false;  // For the next step.
    BlockTags::Cursor tagged_;
  };

  Model model_;
  int context_;
  BlockTags tags_;
  RecurrentTracks recurrent_tracks_;
  int states_ = 0;
};

}  // namespace

std::unique_ptr<NeuralProposer> make_draft_model_proposer(const Settings& stored, WeightLoader& loader,
                                                          const DraftTarget& target) {
  const Settings config = complete_config(stored);
  const int context = std::min(context_limit(config), target.max_model_len);
  Model model = declare_model(config, loader, context);
  if (std::abs(model.vocab_size() - target.model.vocab_size()) > kLargestPadding) {
    fail(
        "{} has {} tokens and the model has {}, so they have different tokenizers; choose a draft of the model's own "
        "family",
        loader.origin(), model.vocab_size(), target.model.vocab_size());
  }
  return std::make_unique<DraftModelProposer>(std::move(model), context);
}

}  // namespace outrider
