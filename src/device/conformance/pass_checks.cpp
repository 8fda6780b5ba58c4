#include <algorithm>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

// A decoder of one layer, which like a model keeps its buffers and never waits within a pass.
class Decoder {
 public:
  static constexpr int kWidth = 32;
  static constexpr int kVocabulary = 48;
  static constexpr int kMostRows = 32;
  static constexpr int kBlockSize = 4;
  static constexpr int kBlocks = kMostRows / 2 / kBlockSize;  // Of each of two sequences.

  explicit Decoder(Trial& trial)
      : device_(trial.device()),
        table_(kBFloats.load(device_, {{trial.random(kVocabulary, kWidth).tensor()}})),
        output_spec_{.parts = {{trial.random(kWidth, kWidth, 0.2F).tensor()}}, .dtype = DType::kBFloat16},
        output_(device_.load_weight(output_spec_)),
        projection_(kBFloats.load(device_, {{trial.random(3 * kWidth, kWidth, 0.2F).tensor()}})),
        states_(trial.blank(kMostRows, kWidth)),
        projected_(trial.blank(kMostRows, 3 * kWidth)),
        attended_(trial.blank(kMostRows, kWidth)),
        logits_(trial.blank(kMostRows, kVocabulary)),
        tables_(upload_ints(device_, counting(0, 2 * kBlocks))),
        futures_(allocate_ints(device_, kMostRows)) {
    for (auto& update : updates_) {
      update = device_.load_update(*projection_,
                                   {{{4, trial.random(4, kWidth, 0.2F).values, trial.random(3 * kWidth, 4).values}}});
    }
  }

  std::unique_ptr<KvCache> make_cache() {
    return device_.make_cache({1, 2, 16, DType::kBFloat16, 2}, 2 * kBlocks * kBlockSize);
  }

  // Each of the two sequences has an adapter of its own, and its last token goes to the future of its slot.
  std::future<PassResult> launch(const ForwardBatch& layout, KvCache& cache, bool recurs) {
    std::vector<BlockTableView> tables;
    std::vector<UpdatedRows> updated;
    std::vector<RowSampling> samplings(layout.size(), {.columns = 0});
    for (const ForwardBatch::Sequence& sequence : layout.sequences) {
      tables.push_back({tables_.get() + std::ptrdiff_t{sequence.slot} * kBlocks, kBlockSize});
      updated.push_back({sequence.first_row, sequence.rows, updates_[sequence.slot].get()});
      for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
        samplings[row] = {.vocab_size = kVocabulary,
                          .temperature = 4,
                          .position = {layout.rows[row].position},
                          .report = ScoreReport{}};
      }
      samplings[sequence.first_row + sequence.rows - 1].future = sequence.slot;
    }
    const PagedBatch batch(layout, tables, futures_.get());
    const Rows states = states_.rows.slice(0, batch.size());
    const Rows projected = projected_.rows.slice(0, batch.size());
    const Rows queries = projected.columns(0, kWidth);
    const Rows logits = logits_.rows.slice(0, batch.size());
    Rows attended = attended_.rows.slice(0, batch.size());
    attended.type = device_.input_type(output_spec_);
    const NormOp norm{.epsilon = 1e-5F};

    device_.begin_pass(recurs);
    device_.run(EmbedOp{.table = table_.get(), .tokens = batch.tokens(), .output = states});
    device_.run(
        LinearOp{.input = states, .norm = norm, .weight = projection_.get(), .output = projected, .updates = updated});
    device_.run(CacheWriteOp{.queries = queries,
                             .keys = projected.columns(kWidth, kWidth),
                             .values = projected.columns(2 * kWidth, kWidth),
                             .cache = &cache,
                             .batch = &batch});
    device_.run(AttentionOp{.queries = queries, .cache = &cache, .scale = 0.25F, .output = attended, .batch = &batch});
    device_.run(LinearOp{.input = attended, .weight = output_.get(), .accumulate = true, .output = states});
    device_.run(LinearOp{.input = states, .norm = norm, .weight = table_.get(), .output = logits});
    device_.run(SelectOp{logits, samplings, futures_.get()});
    return device_.end_pass();
  }

 private:
  Device& device_;
  std::unique_ptr<Weight> table_;
  WeightSpec output_spec_;
  std::unique_ptr<Weight> output_;
  std::unique_ptr<Weight> projection_;
  std::unique_ptr<WeightUpdate> updates_[2];
  Placed states_;
  Placed projected_;
  Placed attended_;
  Placed logits_;
  IntBuffer tables_;
  IntBuffer futures_;
};

// A device may record a pass and replay it. Here passes differ in all but their shape, as a model's do. Each reads the
// tokens of the one before. As in decoding, a wait leaves a pass running, and several are queued between waits. One
// pass over the whole text must agree.
void repeated(Trial& trial) {
  const int length = trial.is_short() ? 11 : Decoder::kMostRows / 2;
  Decoder decoder(trial);
  const auto cache = decoder.make_cache();
  std::vector<TokenId> texts[] = {{7}, {20}};
  const auto is_swapped = [](int position) { return position / 3 % 2; };
  std::vector<std::future<PassResult>> passes;
  for (int position = 0; position < length; ++position) {
    ForwardBatch batch;
    for (const int slot : {is_swapped(position), 1 - is_swapped(position)}) {
      batch.add_sequence({slot});
      batch.add_chain(std::vector{position == 0 ? texts[slot].front() : placeholder_for(slot)}, position);
    }
    batch.pad(3, 0);
    passes.push_back(decoder.launch(batch, *cache, true));
    if (position > 0 && position % 2 == 0) passes[position - 1].wait();
  }
  std::vector<Logprob> chosen[2];
  for (int position = 0; position < length; ++position) {
    const std::vector<Selection> selections = passes[position].get().selections;
    for (const int slot : {0, 1}) {
      chosen[slot].push_back(selections.at(slot ^ is_swapped(position)).scores.chosen);
      texts[slot].push_back(chosen[slot].back().token);
    }
  }

  ForwardBatch whole;
  for (const int slot : {0, 1}) {
    whole.add_sequence({slot});
    whole.add_chain(std::span(texts[slot]).first(length), 0);
  }
  const std::vector<Selection> at_once = decoder.launch(whole, *decoder.make_cache(), false).get().selections;
  for (int row = 0; row < 2 * length; ++row) {
    trial.about(fmt::format("pass {}", row % length + 1));
    trial.expect(at_once.at(row).scores.chosen == chosen[row / length][row % length], "a token or its score differs");
  }
}

// Each round's weight, input and host memory are gone, and may be reused by the next, before anything is waited for.
void short_lives(Trial& trial) {
  constexpr int kRounds = 6;
  Device& device = trial.device();
  const Placed output = trial.blank(2 * kRounds, 24);
  Matrix expected(0, 24);
  for (int round = 0; round < kRounds; ++round) {
    const Matrix matrix = trial.random(24, 24);
    const std::vector<TokenId> tokens{round, 23 - round};
    expected.append(product(matrix.gathered(tokens), matrix));
    const auto weight = kFloats.load(device, {{matrix.tensor()}});
    const Placed input = trial.blank(2, 24);
    std::vector<FutureInt> ids = known(tokens);
    device.run(EmbedOp{.table = weight.get(), .tokens = {ids}, .output = input.rows});
    std::ranges::fill(ids, FutureInt{11});
    device.run(LinearOp{.input = input.rows, .weight = weight.get(), .output = output.rows.slice(2 * round, 2)});
  }
  trial.expect_close("the result", trial.read(output), expected, tolerance_of(DType::kFloat32));
}

}  // namespace

std::vector<Check> pass_checks() { return {{"passes/repeated", repeated, true}, {"passes/short-lives", short_lives}}; }

}  // namespace outrider::conformance
