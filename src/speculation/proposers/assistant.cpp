#include "speculation/proposers/assistant.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "models/families/gemma4.h"
#include "speculation/proposers/column_tokens.h"
#include "speculation/proposers/last_state_track.h"

namespace outrider {
namespace {

// The head's columns lie in equal clusters, of which only the likeliest count.
class Clusters final : public NeuralProposer::LogitsProcessor {
 public:
  Clusters(Linear centroids, int chosen)
      : centroids_(std::move(centroids)), chosen_(chosen), scores_(centroids_.rank().device()) {
    centroids_.keep_unquantized();
    centroids_.split({Split::Kind::kReplicated});
  }

  void plan_buffers(BufferPlan& plan) { plan.add_activations(scores_, kMostLogitRows, centroids_.outputs()); }

  Rows process(Rows states, FutureInts /*previous_tokens*/, int /*depth*/, Rows logits) override {
    const Rows scores = scores_.rows(states.count, centroids_.outputs());
    centroids_.apply({.input = states, .output = scores});
    centroids_.rank().run(KeepTopOp{scores, chosen_, logits});
    return {};
  }

 private:
  Linear centroids_;
  int chosen_;
  Scratch scores_;
};

// output = final_norm(backbone(narrowing([the model's embedding ; state]))), and the next state is widening(output).
struct Assistant {
  Linear embedding;
  float embedding_scale;
  Linear narrowing;
  Backbone backbone;
  Norm final_norm;
  Linear widening;
  Linear head;
  std::optional<Clusters> clusters;
};

class AssistantProposer final : public NeuralProposer {
 public:
  AssistantProposer(Rank& rank, Assistant parts, std::span<const TokenId> column_tokens)
      : NeuralProposer(rank, column_tokens),
        parts_(std::move(parts)),
        pairs_(rank.device()),
        residual_(rank.device()) {}

  Needs needs() const override { return {.reads_target_cache = true}; }

  PassSize pass_size() const override {
    PassSize size = parts_.backbone.pass_size();
    size.body.add(parts_.narrowing);
    size.body.add(parts_.widening);
    size.head.add(parts_.head);
    return size;
  }

  void plan_buffers(BufferPlan& plan, const Limits& limits) override {
    store().plan_buffers(plan, limits.sequences, 0, parts_.widening.outputs());
    plan.add_activations(pairs_, limits.rows, parts_.narrowing.inputs());
    plan.add_activations(residual_, limits.rows, parts_.narrowing.outputs());
    parts_.backbone.plan_buffers(plan, limits.rows, parts_.narrowing.outputs());
    if (parts_.clusters) parts_.clusters->plan_buffers(plan);
  }

  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<LastStateTrack>(stream, needs().longest_chain, true);
  }

  Output forward(const Input& input) override {
    const int width = parts_.widening.outputs();
    const Rows pairs = pairs_.rows(input.batch.size(), 2 * width);
    const Rows states = pairs.columns(width, width);
    parts_.embedding.look_up(
        {.tokens = input.batch.tokens(), .scale = parts_.embedding_scale, .output = pairs.columns(0, width)});
    store().read(input.state_rows, states);
    const Rows residual = residual_.rows(pairs.count, parts_.narrowing.outputs());
    parts_.narrowing.apply({.input = pairs, .output = residual, .adapted = input.adapted});
    const Rows outputs = parts_.backbone.forward(input.batch, residual, {input.adapted});
    parts_.final_norm.apply(rank(), outputs, outputs, input.adapted);
    parts_.widening.apply({.input = outputs, .output = states, .adapted = input.adapted});
    store().keep_outputs(states, input.batch);
    return {.states = outputs, .head = &parts_.head, .processor = parts_.clusters ? &*parts_.clusters : nullptr};
  }

 private:
  const Linear* whole_head() const override { return parts_.clusters ? nullptr : &parts_.head; }

  Assistant parts_;
  Scratch pairs_;
  Scratch residual_;
};

}  // namespace

std::unique_ptr<NeuralProposer> make_assistant_proposer(const Settings& config, WeightLoader& loader,
                                                        const DraftTarget& target) {
  constexpr int kUsualWidth = 1536;
  constexpr int kUsualClusters = 2048;
  constexpr int kUsualChosen = 32;
  const Settings text = config.child("text_config").value_or(Settings());
  const int width = target.model.hidden_size();
  const int vocab = target.model.vocab_size();
  check_fits(loader, "hidden size", config.size("backbone_hidden_size", kUsualWidth), width);
  check_fits(loader, "vocabulary", text.size("vocab_size", vocab), vocab);
  const int hidden = text.size("hidden_size");

  // Its own embedding is never looked up in, and is its head unless it has another.
  const std::string table = loader.has("lm_head.weight") ? "lm_head" : "model.embed_tokens";
  loader.ignore("embed_tokens.");
  std::vector<TokenId> tokens;
  std::optional<Clusters> clusters;
  if (config.is_set("use_ordered_embeddings") && !loader.is_dummy()) {
    const int count = config.size("num_centroids", kUsualClusters);
    if (vocab % count != 0)
      fail("the num_centroids of {} do not divide its vocabulary; restore its config.json", loader.origin());
    tokens = read_column_tokens(loader, "masked_embedding.token_ordering", vocab, false, vocab);
    clusters.emplace(loader.linear({{"masked_embedding.centroids", count}}, hidden),
                     config.size("centroid_intermediate_top_k", kUsualChosen));
  }
  Assistant parts{
      .embedding = target.model.embedding(),
      .embedding_scale = target.model.embedding_scale(),
      .narrowing = loader.linear({{"pre_projection", hidden}}, 2 * width),
      .backbone = gemma4_draft_layers(text, loader, "model.", target.max_model_len, &target.model.cache()),
      .final_norm =
          loader.rms_norm("model.norm", hidden, static_cast<float>(text.number("rms_norm_eps").value_or(1e-6))),
      .widening = loader.linear({{"post_projection", width}}, hidden),
      .head = tokens.empty() ? loader.tokens({table, vocab}, hidden) : load_rows(loader, table, tokens, vocab, hidden),
      .clusters = std::move(clusters)};
  return std::make_unique<AssistantProposer>(loader.rank(), std::move(parts), tokens);
}

}  // namespace outrider
