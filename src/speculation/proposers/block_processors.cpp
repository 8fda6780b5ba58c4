#include "speculation/proposers/block_processors.h"

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

// Only the rank that selects tokens uses it.
Linear whole(Linear matrix) {
  matrix.split({Split::Kind::kReplicated});
  return matrix;
}

// A matrix that every guess reads again, though it computes no more than the block's head does.
void add_repeated(PassSize& size, const Linear& matrix, int guesses) {
  size.head.add(matrix);
  size.head.bytes += static_cast<double>(matrix.bytes() * (guesses - 1));
}

// logits += w2(f(w1[previous token])), where f is nothing, a gate, or a recurrence over the block.
class MarkovHead final : public BlockProcessor {
 public:
  MarkovHead(const Settings& config, WeightLoader& loader, const Linear& head, int vocab_size)
      : rank_(loader.rank()),
        hidden_(head.inputs()),
        width_(config.integer("markov_rank").value_or(0) != 0 ? config.size("markov_rank") : 0),
        zero_(loader.device(), 0),
        negative_(loader.device(), -1),
        scratch_(loader.device()) {
    if (width_ > 0) load_markov(config, loader, head.outputs(), vocab_size);
    if (loader.has("confidence_head.proj.weight")) load_confidence(config, loader);
  }

  void add_to(PassSize& size, int guesses) const override {
    if (bias_) add_repeated(size, *bias_, guesses);
  }

  void plan_buffers(BufferPlan& plan) override { plan.add_activations(scratch_, kMostLogitRows, scratch_width()); }

  // The scratch begins [recurrent state ; embedding ; state ; embedding], of which each matrix reads a run.
  Rows process(Rows states, FutureInts previous_tokens, int depth, Rows logits) override {
    const Rows scratch = scratch_.rows(states.count, scratch_width());
    const Rows embedded = scratch.columns(2 * width_ + hidden_, width_);
    const auto from_state = [&](const Linear& reader) { return scratch.columns(2 * width_, reader.inputs()); };
    if (gate_ || confidence_) rank_.run(CopyOp{states, scratch.columns(2 * width_, hidden_)});
    if (embedding_ && bias_) {
      embedding_->look_up({.tokens = previous_tokens, .output = embedded});
      Rows latent = embedded;
      if (gate_ && recurrence_) {
        latent = recur(*gate_, *recurrence_, scratch, depth);
      } else if (gate_) {
        latent = spare(scratch, 1);
        gate_->apply({.input = from_state(*gate_), .output = spare(scratch, 0)});
        rank_.run(MultiplyOp{embedded, spare(scratch, 0), Activation::kSigmoid, false, latent});
      }
      bias_->apply({.input = latent, .accumulate = true, .output = logits});
    }
    if (!confidence_) return {};
    const Rows odds = scratch.columns(scratch.width - 2, 2);
    confidence_->apply({.input = from_state(*confidence_), .output = odds});
    return odds;
  }

 private:
  int scratch_width() const { return 6 * width_ + hidden_ + 2; }
  Rows spare(Rows scratch, int index) const { return scratch.columns((3 + index) * width_ + hidden_, width_); }

  void load_markov(const Settings& config, WeightLoader& loader, int columns, int vocab_size) {
    embedding_ = whole(loader.table({"markov_head.markov_w1", vocab_size}, width_));
    bias_ = whole(loader.linear({{"markov_head.markov_w2", columns}}, width_));
    const std::string type = config.text("markov_head_type").value_or("vanilla");
    if (type == "gated") {
      gate_ = whole(loader.linear({{"markov_head.gate_proj", width_, true}}, hidden_ + width_));
    } else if (type == "rnn") {
      const auto part = [&](int first, int count) {
        return whole(loader.rearranged({"markov_head.joint_proj", 3 * width_, true}, 2 * width_ + hidden_,
                                       {consecutive(first, count)}));
      };
      gate_ = part(0, width_);
      recurrence_ = part(width_, 2 * width_).with_cap(1);  // Which is tanh.
    } else if (type != "vanilla") {
      fail("{} has the markov_head_type {}; only vanilla, gated and rnn are supported", loader.origin(), type);
    }
  }

  // A second output of zero makes its sigmoid a softmax.
  void load_confidence(const Settings& config, WeightLoader& loader) {
    const int inputs = hidden_ + (config.is_set("confidence_head_with_markov") ? width_ : 0);
    const auto with_zeros = [&](const std::string& name, std::vector<std::int64_t> shape) {
      std::vector<float> values = loader.take(name, shape).to_floats();
      values.resize(2 * values.size());
      shape.front() = 2;
      return HostTensor::from_floats(name, shape, values);
    };
    confidence_ = loader.linear(WeightSpec{.parts = {{with_zeros("confidence_head.proj.weight", {1, inputs}),
                                                      with_zeros("confidence_head.proj.bias", {1})}}});
    confidence_->keep_unquantized();
    whole(*confidence_);
  }

  // state = candidate + sigmoid(gate) * (state - candidate). Returns the recurrence's output.
  Rows recur(const Linear& gate, const Linear& recurrence, Rows scratch, int depth) const {
    const Rows state = scratch.columns(0, width_);
    const Rows embedded = scratch.columns(2 * width_ + hidden_, width_);
    const Rows inputs = scratch.columns(0, gate.inputs());
    const Rows candidate = spare(scratch, 1);
    rank_.run(CopyOp{embedded, scratch.columns(width_, width_)});
    if (depth == 0) zero_.apply(rank_, embedded, false, state);
    gate.apply({.input = inputs, .output = spare(scratch, 0)});
    recurrence.apply({.input = inputs, .output = scratch.columns(4 * width_ + hidden_, 2 * width_)});
    negative_.apply(rank_, candidate, true, state);
    rank_.run(MultiplyOp{state, spare(scratch, 0), Activation::kSigmoid, false, state});
    rank_.run(CopyOp{candidate, state, true});
    return spare(scratch, 2);
  }

  Rank& rank_;
  int hidden_;
  int width_;
  std::optional<Linear> embedding_;
  std::optional<Linear> bias_;
  std::optional<Linear> gate_;
  std::optional<Linear> recurrence_;
  std::optional<Linear> confidence_;
  Scale zero_;
  Scale negative_;
  Scratch scratch_;
};

// Of the best few logits, each gets successor[token] . (predecessor[previous token] * projection(state)).
class CandidateSelector final : public BlockProcessor {
 public:
  CandidateSelector(const Settings& config, WeightLoader& loader, const Linear& head, int vocab_size)
      : rank_(loader.rank()),
        candidates_(config.size("selector_top_k")),
        width_(config.size("selector_rank")),
        multiplier_(loader.device(), static_cast<float>(config.positive("output_multiplier", 1))),
        predecessors_(codebook(loader, "candidate_selector.predecessor_codebook", vocab_size)),
        successors_(codebook(loader, "candidate_selector.successor_codebook", head.outputs())),
        projection_(whole(loader.linear({{"candidate_selector.hidden_projection", width_}}, head.inputs()))),
        scratch_(loader.device()) {}

  void add_to(PassSize& size, int guesses) const override { add_repeated(size, successors_, guesses); }
  void plan_buffers(BufferPlan& plan) override { plan.add_activations(scratch_, kMostLogitRows, 2 * width_); }

  Rows process(Rows states, FutureInts previous_tokens, int /*depth*/, Rows logits) override {
    const Rows scratch = scratch_.rows(states.count, 2 * width_);
    const Rows context = scratch.columns(0, width_);
    const Rows projected = scratch.columns(width_, width_);
    predecessors_.look_up({.tokens = previous_tokens, .output = context});
    projection_.apply({.input = states, .output = projected});
    rank_.run(MultiplyOp{context, projected, Activation::kNone, false, context});
    multiplier_.apply(rank_, logits, false, logits);
    rank_.run(KeepTopOp{logits, candidates_, logits});
    successors_.apply({.input = context, .accumulate = true, .output = logits});
    return {};
  }

 private:
  Linear codebook(WeightLoader& loader, const std::string& name, int tokens) const {
    return whole(loader.linear(WeightSpec{.parts = {loader.take_matrix(name, {tokens, width_})}}));
  }

  Rank& rank_;
  int candidates_;
  int width_;
  Scale multiplier_;
  Linear predecessors_;
  Linear successors_;
  Linear projection_;
  Scratch scratch_;
};

}  // namespace

std::unique_ptr<BlockProcessor> load_block_processor(const Settings& config, WeightLoader& loader, const Linear& head,
                                                     int vocab_size) {
  if (config.has("selector_rank")) return std::make_unique<CandidateSelector>(config, loader, head, vocab_size);
  if (config.integer("markov_rank").value_or(0) == 0 && !loader.has("confidence_head.proj.weight")) return nullptr;
  return std::make_unique<MarkovHead>(config, loader, head, vocab_size);
}

}  // namespace outrider
