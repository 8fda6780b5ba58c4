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
#include "speculation/proposers/guess_picker.h"

namespace outrider {
namespace {

// Bounds the memory of one pass.
constexpr int kMostRows = 512;
// Models that share a tokenizer differ by less than this in padding and added tokens.
constexpr int kLargestPadding = 2048;

class DraftModelProposer final : public Proposer {
 public:
  DraftModelProposer(Model model, int context)
      : model_(std::move(model)), context_(context), picker_(model_.device()) {}

  Needs needs() const override { return {.cache_bytes_per_slot = model_.cache().bytes_per_slot()}; }
  std::optional<PassSize> pass_size() const override { return model_.pass_size(); }

  void allocate_cache(int blocks, int block_size) override {
    model_.cache().allocate(blocks * block_size);
    tags_.set_block_size(block_size);
  }

  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<ModelTrack>(stream, *this);
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    StepPlan plan{.block_size = tags_.block_size()};
    for (Track* track : tracks) {
      if (std::ssize(plan.rows) + track->backlog() > kMostRows) catch_up(*track, track->backlog());
      plan.output_rows.push_back(add_rows(plan, static_cast<ModelTrack&>(*track), track->backlog()));
    }
    picker_.pick(model_.head(), forward(plan, tracks), nullptr, tracks, guesses);
  }

  void catch_up(Track& track, int rows) override {
    if (!track.can_guess()) return;
    Track* const tracks[] = {&track};
    auto& own = static_cast<ModelTrack&>(track);
    for (; rows > 0 && own.cacheable() > 0; rows -= kMostRows) {
      StepPlan plan{.block_size = tags_.block_size()};
      add_rows(plan, own, std::min({rows, own.cacheable(), kMostRows}));
      forward(plan, tracks);
      own.tag_blocks();
    }
    model_.device().synchronize();
  }

 private:
  struct ModelTrack : Track {
    ModelTrack(const Stream& followed, DraftModelProposer& owner) : Track(followed), proposer(owner) {}

    bool can_guess() const override { return stream.length() <= proposer.context_; }
    int backlog() const override { return stream.length() - next_position(); }
    // The rows before the guess's own, as far as a long prompt has blocks yet.
    int cacheable() const { return std::min(stream.length() - 1, proposer.tags_.end_of(stream)) - next_position(); }

    // Streams share their prefix's blocks, so another may fill them at any time.
    int next_position() const {
      return std::max(cached, proposer.tags_.held_until(stream, tagged, stream.committed() - 1));
    }

    void tag_blocks() { proposer.tags_.set(stream, tagged, 0, cached); }

    // The drafts that were emitted stay in the cache. The last token must be run again to give logits.
    void advance(const Progress& /*progress*/) override {
      const auto emitted = std::span(stream.tokens).subspan(cached - drafts.size());
      cached -= static_cast<int>(drafts.end() - std::ranges::mismatch(drafts, emitted).in1);
      // Skipping what the target has given back saves `next_position` from hashing it again in every step.
      cached = std::min(std::max(cached, proposer.tags_.begin_of(stream)), stream.committed() - 1);
      drafts.clear();
      tag_blocks();
    }

    DraftModelProposer& proposer;
    int cached = 0;
    std::vector<TokenId> drafts;  // The uncommitted tokens at the end of the cache.
    BlockTags::Cursor tagged;
  };

  Rows forward(const StepPlan& plan, std::span<Track* const> tracks) {
    return model_.forward(
        plan, {.adapted = adapted_rows(tracks, plan), .between_layers = *tracks.front()->stream.between_layers});
  }

  // Returns the last row.
  int add_rows(StepPlan& plan, ModelTrack& track, int count) {
    track.cached = track.next_position();
    std::vector<TokenId> tokens;
    for (int position = track.cached; position < track.cached + count; ++position) {
      const TokenId token = track.stream.at(position);
      if (position >= track.stream.committed()) track.drafts.push_back(token);
      // The target may have ids that this model lacks.
      tokens.push_back(token < model_.vocab_size() ? token : 0);
    }
    tags_.clear(track.stream, track.cached, track.cached + count);
    plan.add_sequence(track.stream.table.blocks(), tags_.begin_of(track.stream));
    return plan.add_chain(tokens, std::exchange(track.cached, track.cached + count));
  }

  Model model_;
  int context_;
  GuessPicker picker_;
  BlockTags tags_;
};

}  // namespace

std::unique_ptr<Proposer> make_draft_model_proposer(const Settings& stored, WeightLoader& loader,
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
