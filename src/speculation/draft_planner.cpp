#include "speculation/draft_planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace outrider {
namespace {

constexpr double kRateMemory = 0.93;
// The share of time spent on checking whether a model that does not pay has begun to.
constexpr double kProbingShare = 0.004;
// How often a model is right, relative to its usual rate, where a lookup is wrong.
constexpr double kRescueRate = 0.6;
// How long a reply is assumed to go on, if its limit allows.
constexpr int kHorizon = 256;
// A backlog this short rides along with the next guess.
constexpr int kShortBacklog = 16;
// Catching up in one step, beyond the pace of the target's own rows.
constexpr int kCatchUpRows = 128;
// So many tokens of a chain show whether it is worth a wait, even beside a block.
constexpr int kLookAhead = 32;
// Of the chain's tokens that are tried after a second choice too.
constexpr int kLongestBranch = 3;
// Further on, a second choice stands alone: recurrent layers scan a longer branch again from the root.
constexpr int kDeepestFork = 8;

// The end of a sequence's chain, while that may still grow.
struct Leaf {
  Drafting* sequence;
  double reach = 1;  // The chance that its chain so far is accepted.
  Guess lookup;
  Guess model;
};

Candidate first_of(const Guess& guess, Candidate::Kind kind, int depth) {
  return {guess.token, kind, guess.confidence, depth};
}
Candidate second_of(const Guess& guess, Candidate::Kind kind, int depth) {
  return {guess.runner_up, kind, guess.runner_up_confidence, depth};
}

Drafting::Level combine(const Leaf& leaf, int depth) {
  if (leaf.model.token == kNoToken) {
    return {first_of(leaf.lookup, Candidate::kLookup, depth), second_of(leaf.lookup, Candidate::kLookupSecond, depth)};
  }
  const Candidate runner_up = second_of(leaf.model, Candidate::kModelSecond, depth);
  if (leaf.model.token == leaf.lookup.token)
    return {first_of(leaf.model, Candidate::kModelAndLookup, depth), runner_up};
  const Candidate overruled = first_of(leaf.lookup, Candidate::kLookupOverruled, depth);
  const Candidate own = first_of(leaf.model, Candidate::kModel, depth);
  const Drafting& sequence = *leaf.sequence;
  if (sequence.chance(overruled) > sequence.chance(own)) return {overruled, own};
  return {own, sequence.chance(overruled) > sequence.chance(runner_up) ? overruled : runner_up};
}

// What a chain should yield beyond the price of its rows, if each token after the first is right `by_lookup` at least.
double block_margin(const Drafting& sequence, double first_chance, double by_lookup, bool by_model, double row_price) {
  double margin = 0;
  double reach = first_chance;
  for (int depth = 1; depth <= sequence.model->guesses_at_once() && reach > row_price; ++depth) {
    margin += reach - row_price;
    reach *= std::max(by_lookup, by_model ? sequence.model_chance(depth) : 0);
  }
  return margin;
}

bool can_look_up(const Drafting& sequence) {
  return sequence.lookup && !sequence.stream.in_flight && std::ranges::none_of(sequence.stream.chain, is_placeholder);
}

// A guess that the target could verify.
struct Row {
  double chance;
  Drafting* sequence;
  int depth;
  std::optional<int> fork;  // The depth of the second choice that it is, or follows.
};

// What follows a wrong guess often follows the second choice as well, above all in a block, whose guesses hardly depend
// on each other. No row is likelier than the chain's at its depth.
void add_rows(Drafting& sequence, std::vector<Row>& rows) {
  const std::vector<Drafting::Level>& levels = sequence.levels;
  const std::size_t first = rows.size();
  double reach = 1;
  for (int depth = 0; depth < std::ssize(levels); ++depth)
    rows.push_back({reach *= sequence.chance(levels[depth].first), &sequence, depth});
  for (int fork = 0; fork < std::ssize(levels); ++fork) {
    const double chance = sequence.chance(levels[fork].first);
    reach = (fork > 0 ? rows[first + fork - 1].chance : 1) *
            std::min({sequence.chance(levels[fork].second), chance, 1 - chance});
    const int end = std::min<int>(fork + 1 + (fork < kDeepestFork ? kLongestBranch : 0), std::ssize(levels));
    for (int depth = fork; reach > 0 && depth < end; ++depth) {
      const Candidate& next = levels[depth].first;
      if (depth > fork) reach *= std::min(sequence.acceptance->chance_after_second(next), sequence.chance(next));
      rows.push_back({reach, &sequence, depth, fork});
    }
  }
}

Work guessing_work(const Drafting& sequence, int rows) {
  Work work;
  work.add_sequence(rows, sequence.stream.length(), 1);
  return work;
}

}  // namespace

// In tokens.
class DraftPlanner::Prices {
 public:
  Prices(const DraftPlanner& planner, const StepOutlook& outlook)
      : outlook_(outlook),
        plain_seconds_(outlook.cost.seconds(outlook.decoding)),
        rate_(std::max(1.0, planner.tokens_ / planner.time_) * outlook.decoding.rows / plain_seconds_) {}

  double price_of(double seconds) const { return rate_ * seconds; }

  double row_price(const Work& before, const Drafting& sequence) const {
    Work after = before;
    after.add_draft_row(sequence.stream.length());
    return price_of(outlook_.cost.seconds(after) - outlook_.cost.seconds(before));
  }

  // One sequence's share of a round in which all guess.
  double guess_price(const Drafting& sequence) const {
    return price_of(sequence.model->seconds(outlook_.decoding)) / outlook_.decoding.rows;
  }

  // What a step's drafts by the model alone should yield, less what they cost.
  double model_margin(const Drafting& sequence, int depths) const {
    const double row = row_price(outlook_.decoding, sequence);
    if (sequence.model->guesses_blocks())
      return block_margin(sequence, sequence.model_chance(0), 0, true, row) - guess_price(sequence);
    const double price = row + guess_price(sequence);
    double reach = sequence.model_chance(0);
    double margin = reach - price;
    for (int depth = 1; depth < depths; ++depth)
      margin += std::max(0.0, (reach *= sequence.model_chance(depth)) - price);
    return margin;
  }

 protected:
  const StepOutlook& outlook_;
  double plain_seconds_;

 private:
  double rate_;  // Tokens a second.
};

class DraftPlanner::Step : Prices {
 public:
  Step(DraftPlanner& planner, std::span<Drafting* const> sequences, const StepOutlook& outlook, DraftRunner& runner)
      : Prices(planner, outlook),
        planner_(planner),
        sequences_(sequences),
        runner_(runner),
        likely_work_(outlook.work) {}

  void run() {
    planner_.probing_credit_ += kProbingShare * outlook_.cost.seconds(outlook_.work);
    choose_heads();
    keep_models_up();
    std::vector<Leaf> leaves;
    for (Drafting* sequence : sequences_) leaves.push_back({sequence});
    for (int depth = 0; !leaves.empty(); ++depth) extend(leaves, depth);

    Work work = outlook_.work;
    const double tokens = outlook_.decoding.rows + choose_rows(work);
    if (outlook_.work.rows > outlook_.decoding.rows) return;
    planner_.tokens_ = std::lerp(tokens / outlook_.decoding.rows, planner_.tokens_, kRateMemory);
    planner_.time_ =
        std::lerp((outlook_.cost.seconds(work) + guessing_seconds_) / plain_seconds_, planner_.time_, kRateMemory);
  }

 private:
  // A pruned head pays while the replies have few of the tokens that it lacks.
  void choose_heads() {
    std::map<DraftModel*, double> losses;
    for (const Drafting* sequence : sequences_) {
      if (sequence->model && sequence->model->pruned_share < 1)
        losses[sequence->model.get()] += sequence->acceptance->rare_share() * sequence->model_chance(0);
    }
    for (const auto& [model, loss] : losses) {
      Work pruned = outlook_.decoding;
      pruned.head_share = model->pruned_share;
      model->is_pruned = price_of(model->cost.seconds(outlook_.decoding) - model->cost.seconds(pruned)) > loss;
    }
  }

  // Feeds each model the tokens that it has missed, where the rest of the reply will repay that.
  void keep_models_up() {
    int allowance = kCatchUpRows + static_cast<int>(outlook_.work.rows);
    for (Drafting* sequence : sequences_) {
      if (!sequence->model_track) continue;
      const int backlog = sequence->model_track->backlog();
      const double seconds = sequence->model->seconds(guessing_work(*sequence, backlog));
      const double chance = sequence->model_chance(0);
      const double margin = model_margin(*sequence, 1);
      // A likely chain gains the margin again and again, but also leaves fewer steps to gain it in.
      const double gain = margin * std::min(sequence->tokens_left - 1, kHorizon) / (1 + chance * chance);
      sequence->keeps_up = gain > (backlog > kShortBacklog ? price_of(seconds) : 0);
      // A head's backlog is of rows that the target has just run, and it would lose them by waiting.
      const bool may_wait = !sequence->model->needs.every_position || sequence->most_rows == 0;
      if (backlog <= kShortBacklog || (allowance <= 0 && may_wait)) continue;
      if (sequence->keeps_up || (sequence->tokens_left > kShortBacklog && spend_on_probing(*sequence, seconds))) {
        runner_.catch_up(*sequence, allowance);
        allowance -= backlog;
      }
    }
  }

  // Probing is for a model that has been wrong. One that is merely crowded out by a large batch needs none.
  bool spend_on_probing(const Drafting& sequence, double seconds) {
    const bool crowded_out = row_price(outlook_.decoding, sequence) > 0.7;
    if (crowded_out || planner_.probing_credit_ < seconds) return false;
    planner_.probing_credit_ -= seconds;
    return true;
  }

  // Adds a token to each chain, and drops the leaves that are not worth another.
  void extend(std::vector<Leaf>& leaves, int depth) {
    std::erase_if(leaves, [&](const Leaf& leaf) {
      return depth >= std::min({outlook_.longest_chain, leaf.sequence->most_rows, leaf.sequence->tokens_left - 1});
    });
    std::vector<Leaf*> askers;
    for (Leaf& leaf : leaves) {
      leaf.lookup = leaf.model = {};
      if (can_look_up(*leaf.sequence)) leaf.lookup = leaf.sequence->lookup->guess();
      const NeuralProposer::Track* model_track = leaf.sequence->model_track.get();
      if (leaf.sequence->has_guess()) {
        leaf.model = leaf.sequence->block[depth];
      } else if (model_track != nullptr && depth < outlook_.most_guesses && model_track->can_guess() &&
                 model_track->backlog() <= kShortBacklog + depth) {
        askers.push_back(&leaf);
      }
    }
    while (!askers.empty()) {
      const DraftModel* model = askers.back()->sequence->model.get();
      const auto group =
          std::ranges::stable_partition(askers, [&](Leaf* leaf) { return leaf->sequence->model.get() != model; });
      ask_model(group, depth);
      askers.erase(group.begin(), group.end());
    }
    std::erase_if(leaves, [&](Leaf& leaf) { return !append(leaf, depth); });
  }

  // What the model's guess would add to the lookup's, before the guess's own price.
  double model_gain(const Leaf& leaf, int depth) const {
    const Drafting& sequence = *leaf.sequence;
    const double row = row_price(likely_work_, sequence);
    const double by_lookup = sequence.chance(first_of(leaf.lookup, Candidate::kLookup, depth));
    const double alone = sequence.model_chance(depth);
    // A guess that is not waited for cannot be compared with the lookup's, and simply takes its place.
    const double by_both = runner_.waits() ? std::max(alone, by_lookup + (1 - by_lookup) * alone * kRescueRate) : alone;
    if (sequence.model->guesses_blocks()) {
      return block_margin(sequence, by_both, runner_.waits() ? by_lookup : 0, true, row) -
             block_margin(sequence, by_lookup, by_lookup, false, row);
    }
    const double next_chance = sequence.model_chance(depth + 1);
    const double next_price = row + guess_price(sequence);
    const auto worth = [&](double chance) {
      const double reach = leaf.reach * chance;
      return std::max(0.0, reach - row + std::max(0.0, reach * next_chance - next_price));
    };
    return worth(by_both) - worth(by_lookup);
  }

  // The leaves share a model. Asks it for those that gain the most, as many as make the round most profitable.
  void ask_model(std::span<Leaf* const> leaves, int depth) {
    DraftModel& model = *leaves.front()->sequence->model;
    std::vector<std::pair<double, Leaf*>> ranked;
    for (Leaf* leaf : leaves) ranked.emplace_back(model_gain(*leaf, depth), leaf);
    std::ranges::stable_sort(ranked, std::greater(), &std::pair<double, Leaf*>::first);
    Work work;
    double gain = 0;
    double best_profit = 0;
    std::size_t count = 0;
    for (std::size_t i = 0; i < ranked.size() && ranked[i].first > 0; ++i) {
      const Drafting& sequence = *ranked[i].second->sequence;
      // A model that is kept up pays for its backlog sooner or later anyway.
      work.add_sequence(sequence.keeps_up ? 1 : sequence.model_track->backlog(), sequence.stream.length(), 1);
      gain += ranked[i].first;
      if (const double profit = gain - price_of(model.seconds(work)); profit > best_profit) {
        best_profit = profit;
        count = i + 1;
      }
    }
    // A probe needs no row of the target's: the next token shows whether the guess was right.
    if (const Drafting& first = *ranked.front().second->sequence; count == 0 && depth == 0 && !first.keeps_up) {
      if (spend_on_probing(first, model.seconds(guessing_work(first, first.model_track->backlog())))) count = 1;
    }
    ranked.resize(count);
    std::erase_if(ranked, [&](const auto& entry) { return !entry.second->sequence->prepare_guess(); });
    if (ranked.empty()) return;
    std::vector<Drafting*> asked;
    Work asked_work;
    for (const auto& [ignored, leaf] : ranked) {
      asked.push_back(leaf->sequence);
      asked_work.add_sequence(leaf->sequence->model_track->backlog(), leaf->sequence->stream.length(), 1);
    }
    guessing_seconds_ += model.seconds(asked_work);
    const std::vector<Guess> guesses = runner_.guess(asked);
    for (std::size_t i = 0; i < ranked.size(); ++i) ranked[i].second->model = guesses[i];
  }

  // Returns whether the chain is still worth extending.
  bool append(Leaf& leaf, int depth) {
    Drafting& sequence = *leaf.sequence;
    const Drafting::Level level = combine(leaf, depth);
    if (level.first.token == kNoToken) return false;
    if (!level.first.is_from_model()) sequence.block.clear();
    sequence.levels.push_back(level);
    sequence.stream.chain.push_back(level.first.token);
    leaf.reach *= sequence.chance(level.first);
    if (leaf.reach <= row_price(likely_work_, sequence)) return false;
    likely_work_.add_draft_row(sequence.stream.length());
    return true;
  }

  // Takes guesses from the likeliest down while each pays for its row. Returns the tokens that they should yield.
  double choose_rows(Work& work) {
    std::vector<Row> rows;
    for (Drafting* sequence : sequences_) add_rows(*sequence, rows);
    // Stable, so that a row follows those that it depends on.
    std::ranges::stable_sort(rows, std::greater(), &Row::chance);
    std::map<std::pair<const Drafting*, int>, int> branch_ends;  // By where they leave the chain.
    double tokens = 0;
    for (const auto& [chance, sequence, depth, fork] : rows) {
      if (work.rows - outlook_.work.rows >= outlook_.spare_rows || chance <= row_price(work, *sequence)) break;
      Draft& draft = sequence->draft;
      if (draft.size() >= sequence->most_rows || !sequence->borrow_slots(draft.size() + 1)) continue;
      const Drafting::Level& level = sequence->levels[depth];
      if (fork) {
        int& end = branch_ends.try_emplace({sequence, *fork}, Draft::Branch::kChain).first->second;
        const int parent = std::exchange(end, static_cast<int>(draft.branches.size()));
        draft.branches.push_back({depth, (depth == *fork ? level.second : level.first).token, parent});
      } else {
        draft.chain.push_back(level.first.token);
      }
      work.add_draft_row(sequence->stream.length());
      tokens += chance;
    }
    return tokens;
  }

  DraftPlanner& planner_;
  std::span<Drafting* const> sequences_;
  DraftRunner& runner_;
  Work likely_work_;             // With the guesses so far that look worth verifying.
  double guessing_seconds_ = 0;  // That those guesses should take.
};

void DraftPlanner::plan(std::span<Drafting* const> sequences, const StepOutlook& outlook, DraftRunner& runner) {
  Step(*this, sequences, outlook, runner).run();
}

bool DraftPlanner::is_lookup_worth(std::span<Drafting* const> sequences, const StepOutlook& outlook,
                                   double idle_seconds) {
  const Prices prices(*this, outlook);
  double gain = 0;
  for (Drafting* sequence : sequences) {
    Stream& stream = sequence->stream;
    if (!sequence->lookup || !stream.in_flight) continue;
    const int depths = std::min({outlook.longest_chain, kLookAhead, sequence->tokens_left - 1});
    const std::optional<DraftTree> in_flight = std::exchange(stream.in_flight, std::nullopt);
    std::vector<Drafting::Level> levels;
    double margin = 0;
    double reach = 1;
    for (int depth = 0; depth < depths; ++depth) {
      const Drafting::Level level = combine({.sequence = sequence, .lookup = sequence->lookup->guess()}, depth);
      if (level.first.token == kNoToken) break;
      levels.push_back(level);
      reach *= sequence->chance(level.first);
      const double price = prices.row_price(outlook.decoding, *sequence);
      if (reach <= price) break;
      margin += reach - price;
      stream.chain.push_back(level.first.token);
    }
    stream.chain.clear();
    stream.in_flight = in_flight;
    // The step's tokens will show whether these were right.
    if (sequence->levels_in_flight.empty()) sequence->levels_in_flight = std::move(levels);
    if (margin > 0 && sequence->model_track && sequence->keeps_up)
      margin -= std::max(0.0, prices.model_margin(*sequence, depths));
    gain += std::max(0.0, margin);
  }
  return gain > prices.price_of(idle_seconds);
}

}  // namespace outrider
