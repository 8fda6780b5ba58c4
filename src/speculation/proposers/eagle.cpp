#include "speculation/proposers/eagle.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "speculation/proposers/block_tags.h"
#include "speculation/proposers/eagle_head.h"
#include "speculation/proposers/guess_picker.h"

// Position t holds the pair of token t and the state of position t - 1. That is one later than in training, which RoPE
// cannot tell, and it makes a block depend on no token after it, so that the prefix cache serves the head too.
namespace outrider {
namespace {

// A track that stays behind is not being used, and forgets its states rather than hoard them. It waits a few steps
// first, since a busy step may have no time for a prompt that the head does need.
constexpr int kFewWaitingStates = 32;
constexpr int kMostStepsBehind = 8;
constexpr int kMostWaitingStates = 1024;

class EagleProposer final : public Proposer {
 public:
  EagleProposer(Device& device, EagleHead head)
      : device_(device),
        head_(std::move(head)),
        hidden_(head_.head.inputs()),
        picker_(device, head_.column_tokens),
        states_(device),
        pairs_(device),
        residual_(device) {}

  Needs needs() const override {
    return {
        .taps = head_.taps, .every_position = true, .cache_bytes_per_slot = head_.backbone.cache().bytes_per_slot()};
  }

  std::optional<PassSize> pass_size() const override {
    PassSize size = head_.backbone.pass_size();
    if (head_.fuse) size.body.add(*head_.fuse);
    size.head.add(head_.head);
    return size;
  }

  void allocate_cache(int blocks, int block_size) override {
    head_.backbone.cache().allocate(blocks * block_size);
    tags_.set_block_size(block_size);
  }

  // The target's first state will be that of position `computed`, so the head's first row is the next.
  std::unique_ptr<Track> follow(const Stream& stream, int computed) override {
    auto track = std::make_unique<EagleTrack>(stream, *this);
    track->cached = track->first_position = computed + 1;
    return track;
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    const Rows outputs = run(tracks, true);
    const Norm* norm = address_of(head_.final_norm);
    if (norm != nullptr && head_.output_is_normalized)
      std::exchange(norm, nullptr)->apply(device_, outputs, outputs, adapted_rows(tracks));
    for (int i = 0; i < outputs.count; ++i) {
      auto& track = static_cast<EagleTrack&>(*tracks[i]);
      device_.copy_rows(outputs.slice(i, 1), track.output.rows(1, hidden_));
      ++track.guesses;
    }
    picker_.pick(head_.head, outputs, norm, tracks, guesses);
  }

  void catch_up(Track& track, int /*rows*/) override {
    Track* const tracks[] = {&track};
    if (track.backlog() > 1) run(tracks, false);
    device_.synchronize();
  }

 private:
  struct EagleTrack : Track {
    EagleTrack(const Stream& followed, EagleProposer& owner)
        : Track(followed), proposer(owner), output(owner.device_) {}

    bool can_guess() const override {
      return guesses == stream.chain.size() && cached + waiting.count == stream.committed() &&
             (guesses > 0 || waiting.count > 0);
    }

    int backlog() const override { return guesses > 0 ? 1 : waiting.count; }

    // Rows made from the head's own outputs are dropped even where their tokens were right: the target's states for
    // them are better.
    void advance(const Progress& progress) override {
      guesses = 0;
      const auto count = static_cast<int>(progress.rows.size());
      const int first = progress.computed - count + 1;
      steps_behind = waiting.count > kFewWaitingStates ? steps_behind + 1 : 0;
      if (first != cached + waiting.count || steps_behind > kMostStepsBehind || waiting.count > kMostWaitingStates) {
        cached = first_position = first;
        waiting.count = steps_behind = 0;
      }
      if (count == 0) return;
      const int width = progress.states.width;
      Buffer grown = proposer.device_.allocate(static_cast<std::size_t>(waiting.count + count) * width);
      const Rows all{grown.get(), waiting.count + count, width, width};
      proposer.device_.copy_rows(waiting, all.slice(0, waiting.count));
      proposer.device_.gather_rows(progress.states, progress.rows, all.slice(waiting.count, count));
      waiting = all;
      memory = std::move(grown);
    }

    // The states of positions whose blocks the target has given back have nowhere to go.
    void drop_stale_states() {
      const int stale = std::min(proposer.tags_.begin_of(stream) - cached, waiting.count);
      if (stale <= 0) return;
      waiting = waiting.slice(stale, waiting.count - stale);
      cached += stale;
      first_position = cached;
    }

    // Completes the blocks that the next turn of a conversation will be given.
    void finish() override { proposer.catch_up(*this, backlog()); }

    EagleProposer& proposer;
    int first_position = 1;
    int cached = 1;  // The end of the positions that were made from the target's states.
    Rows waiting;    // The target's states for the positions after those.
    Buffer memory;
    int steps_behind = 0;
    std::size_t guesses = 0;  // In this step.
    Scratch output;           // Of the latest guess.
    BlockTags::Cursor tagged;
  };

  // Runs each track's waiting states, or else its latest output. Without a guess, the last state is left waiting.
  Rows run(std::span<Track* const> tracks, bool guessing) {
    const bool from_target = static_cast<const EagleTrack&>(*tracks.front()).guesses == 0;
    for (Track* track : tracks) static_cast<EagleTrack&>(*track).drop_stale_states();
    int rows = 0;
    for (const Track* track : tracks) rows += track->backlog() - (guessing ? 0 : 1);
    const Rows states = states_.rows(rows, from_target && head_.reduce ? head_.reduce->inputs() : hidden_);
    StepPlan plan{.block_size = tags_.block_size()};
    for (Track* track : tracks) {
      const Rows own = states.slice(static_cast<int>(plan.rows.size()), track->backlog() - (guessing ? 0 : 1));
      add_rows(plan, static_cast<EagleTrack&>(*track), own);
      if (guessing) plan.output_rows.push_back(static_cast<int>(plan.rows.size()) - 1);
    }
    return forward(plan, states, from_target, adapted_rows(tracks, plan));
  }

  void add_rows(StepPlan& plan, EagleTrack& track, Rows states) {
    const Stream& stream = track.stream;
    const int first = track.guesses == 0 ? track.cached : stream.length() - 1;
    // Only now, and not on admission: a stream that shares these blocks may have filled them since.
    if (first == track.first_position) track.first_position = std::max(tags_.held_since(stream, first), 1);
    tags_.clear(stream, first, first + states.count);
    if (track.guesses == 0) {
      device_.copy_rows(track.waiting.slice(0, states.count), states);
      track.waiting = track.waiting.slice(states.count, track.waiting.count - states.count);
      track.cached += states.count;
      tags_.set(stream, track.tagged, track.first_position == 1 ? 0 : track.first_position, track.cached);
    } else {
      device_.copy_rows(track.output.rows(1, hidden_), states);
    }
    std::vector<TokenId> tokens;
    for (int position = first; position < first + states.count; ++position) {
      tokens.push_back(stream.at(position) < head_.embedding.outputs() ? stream.at(position) : 0);
    }
    plan.add_sequence(stream.table.blocks(), std::max(track.first_position, tags_.begin_of(stream)));
    plan.add_chain(tokens, first);
  }

  Rows forward(const StepPlan& plan, Rows states, bool from_target, std::span<const AdaptedRows> adapted) {
    const auto normalize = [&](Rows rows, const std::optional<Norm>& norm) {
      if (norm) norm->apply(device_, rows, rows, adapted);
    };
    const Rows residual = residual_.rows(states.count, hidden_);
    const Rows pairs = pairs_.rows(states.count, 2 * hidden_);
    const Rows embedded = pairs.columns(0, hidden_);
    const Rows features = pairs.columns(hidden_, hidden_);
    std::vector<TokenId> tokens;
    for (const StepPlan::Row& row : plan.rows) tokens.push_back(row.token);
    head_.embedding.look_up({.tokens = tokens, .output = embedded});
    normalize(embedded, head_.embedding_norm);

    for (int part = 0; from_target && part < std::ssize(head_.state_norms); ++part) {
      const int width = states.width / static_cast<int>(head_.state_norms.size());
      normalize(states.columns(part * width, width), head_.state_norms[part]);
    }
    if (from_target && head_.reduce) {
      head_.reduce->apply({.input = states, .output = features, .adapted = adapted});
    } else {
      device_.copy_rows(states, features);
    }
    if (head_.fuse) {
      normalize(features, head_.feature_norm);
      head_.fuse->apply({.input = pairs, .output = residual, .adapted = adapted});
      return head_.backbone.forward(plan, residual, {adapted});
    }
    if (!head_.residual_is_normalized) device_.copy_rows(features, residual);
    normalize(features, head_.feature_norm);
    if (head_.residual_is_normalized) device_.copy_rows(features, residual);
    return head_.backbone.forward(plan, residual, {adapted, pairs});
  }

  Device& device_;
  EagleHead head_;
  int hidden_;
  GuessPicker picker_;
  BlockTags tags_;
  Scratch states_;
  Scratch pairs_;
  Scratch residual_;
};

}  // namespace

std::unique_ptr<Proposer> make_eagle_proposer(const Settings& config, WeightLoader& loader, const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.device(), load_eagle_head(config, loader, target));
}

std::unique_ptr<Proposer> make_eagle3_proposer(const Settings& config, WeightLoader& loader,
                                               const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.device(), load_eagle3_head(config, loader, target));
}

std::unique_ptr<Proposer> make_mtp_proposer(const Settings& /*config*/, WeightLoader& loader,
                                            const DraftTarget& target) {
  return std::make_unique<EagleProposer>(loader.device(), load_mtp_head(loader, target));
}

}  // namespace outrider
