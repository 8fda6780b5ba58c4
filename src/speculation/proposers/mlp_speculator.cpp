#include "speculation/proposers/mlp_speculator.h"

#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "base/error.h"
#include "speculation/proposers/guess_picker.h"
#include "speculation/proposers/last_state_track.h"

namespace outrider {
namespace {

constexpr float kEpsilon = 1e-6F;

// state = gelu(norm(projection(state) + scale * embedding[token])), and then the logits.
struct Stage {
  Linear embedding;
  Linear projection;
  Norm norm;
  Linear head;
};

class MlpProposer final : public Proposer {
 public:
  MlpProposer(Device& device, std::vector<Stage> stages, std::optional<Norm> input_norm)
      : device_(device),
        stages_(std::move(stages)),
        input_norm_(std::move(input_norm)),
        picker_(device),
        inputs_(device),
        states_(device) {
    // The authors weigh the state so that half of the target's survives to the last stage.
    const double state_weight = std::pow(0.5, 0.5 / static_cast<double>(stages_.size()));
    const double token_weight = std::sqrt((1 - state_weight * state_weight) * stages_.front().head.inputs() / 2);
    embedding_scale_ = static_cast<float>(token_weight / state_weight);
  }

  Needs needs() const override { return {.longest_chain = static_cast<int>(stages_.size())}; }

  std::optional<PassSize> pass_size() const override {
    PassSize size;
    size.body.add(stages_.front().projection);
    size.head.add(stages_.front().head);
    return size;
  }

  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<MlpTrack>(stream, device_, stages_.size());
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    const std::size_t depth = tracks.front()->stream.chain.size();
    const Stage& stage = stages_[depth];
    const Rows inputs = inputs_.rows(static_cast<int>(tracks.size()), stage.projection.inputs());
    const Rows states = states_.rows(inputs.count, stage.projection.outputs());
    std::vector<TokenId> tokens;
    for (int i = 0; i < inputs.count; ++i) {
      const auto& track = static_cast<const MlpTrack&>(*tracks[i]);
      device_.copy_rows(track.state(), inputs.slice(i, 1));
      const TokenId token = track.stream.at(track.stream.length() - 1);
      tokens.push_back(token < stage.embedding.outputs() ? token : 0);
    }
    stage.embedding.look_up({.tokens = tokens, .scale = embedding_scale_, .output = states});
    stage.projection.apply({.input = inputs,
                            .norm = depth == 0 && input_norm_ ? &*input_norm_ : nullptr,
                            .accumulate = true,
                            .output = states,
                            .adapted = adapted_rows(tracks)});
    device_.normalize(states, stage.norm.op(), Activation::kGelu, states);
    for (int i = 0; i < states.count; ++i) {
      auto& track = static_cast<MlpTrack&>(*tracks[i]);
      track.keep(states.slice(i, 1));
      ++track.stages_run;
    }
    picker_.pick(stage.head, states, nullptr, tracks, guesses);
  }

 private:
  struct MlpTrack : LastStateTrack {
    MlpTrack(const Stream& followed, Device& device, std::size_t count)
        : LastStateTrack(followed, device), stages(count) {}

    bool can_guess() const override {
      return LastStateTrack::can_guess() && stages_run == stream.chain.size() && stages_run < stages;
    }

    void advance(const Progress& progress) override {
      LastStateTrack::advance(progress);
      stages_run = 0;
    }

    std::size_t stages;
    std::size_t stages_run = 0;
  };

  Device& device_;
  std::vector<Stage> stages_;
  std::optional<Norm> input_norm_;
  float embedding_scale_ = 1;
  GuessPicker picker_;
  Scratch inputs_;
  Scratch states_;
};

// Accounts for a tensor that should repeat another. Their last rows tell a copy from one that was trained apart.
void take_duplicate(WeightLoader& loader, const std::string& name, const HostTensor& original) {
  if (!loader.has(name)) return;
  const HostTensor duplicate = loader.take(name, original.shape);
  const std::int64_t last = original.shape[0] - 1;
  if (duplicate.rows(last, 1).to_floats() == original.rows(last, 1).to_floats()) return;
  fail("tensors {} and {} of {} differ, though its config.json sets tie_weights; check that the two are of one head",
       original.name, duplicate.name, loader.origin());
}

// Stages from `first` on share a module, which a file may hold under any or all of their numbers.
std::string tied_module(WeightLoader& loader, std::string_view kind, int first, int stages,
                        const std::vector<std::int64_t>& shape) {
  const auto name = [&](int index) { return fmt::format("{}.{}", kind, index); };
  int held = first;
  while (held < stages && !loader.has(name(held) + ".weight")) ++held;
  if (held == stages) return name(first);
  const auto take_all = [&](const char* part) {
    const HostTensor original = loader.take(name(held) + part, shape);
    for (int index = held + 1; index < stages; ++index) take_duplicate(loader, name(index) + part, original);
  };
  take_all(".weight");
  if (kind == "ln") take_all(".bias");
  return name(held);
}

}  // namespace

std::unique_ptr<Proposer> make_mlp_proposer(const Settings& config, WeightLoader& loader, const DraftTarget& target) {
  const int hidden = target.model.hidden_size();
  const int vocab = target.model.vocab_size();
  check_fits(loader, "hidden size", config.size("emb_dim", hidden), hidden);
  check_fits(loader, "vocabulary", config.size("vocab_size", vocab), vocab);
  const int inner = config.integer("inner_dim").value_or(0) == 0 ? hidden : config.size("inner_dim");
  const int count = config.size("n_predict", 3);
  const bool tied = config.flag("tie_weights").value_or(false);
  std::vector<Stage> stages;
  for (int index = 0; index < count; ++index) {
    const auto module = [&](std::string_view kind, const std::vector<std::int64_t>& shape) {
      const bool alone = !tied || (kind == "proj" && index == 0);
      return alone ? fmt::format("{}.{}", kind, index) : tied_module(loader, kind, index, count, shape);
    };
    Stage stage = tied && index > 0 ? stages.back() : Stage{};
    const int inputs = index == 0 ? hidden : inner;
    if (!tied || index < 2) stage.projection = loader.linear({{module("proj", {inner, inputs}), inner}}, inputs);
    if (!tied || index == 0) {
      stage.embedding = loader.tokens({module("emb", {vocab, inner}), vocab}, inner);
      stage.norm = loader.layer_norm(module("ln", {inner}), inner, kEpsilon);
      stage.norm.centered = false;
      stage.head = loader.tokens({module("head", {vocab, inner}), vocab}, inner);
    }
    stages.push_back(std::move(stage));
  }
  std::optional<Norm> input_norm;
  if (config.flag("scale_input").value_or(false)) {
    input_norm = Norm{.weight = upload_vector(loader.device(), std::vector(hidden, 1 / std::numbers::sqrt2_v<float>)),
                      .epsilon = kEpsilon};
  }
  return std::make_unique<MlpProposer>(loader.device(), std::move(stages), std::move(input_norm));
}

}  // namespace outrider
