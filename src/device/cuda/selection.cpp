#include "device/cuda/kernels/selection.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "base/error.h"
#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

// Puts rows into the form that the kernel reads.
class RowStager {
 public:
  explicit RowStager(Queue& queue) : queue_(queue) {}

  int alternatives() const { return alternatives_; }

  // `room` is for a copy of the logits.
  SelectionRow stage(const RowSampling& row, float* logits, int width, float* room) {
    width = std::min(width, row.columns);
    SelectionRow staged{.logits = logits, .width = width, .vocab_size = width, .given = row.given};
    if (row.report) describe_report(*row.report, staged);
    if (row.given != kNoToken) return staged;
    if (row.report && !row.report->processed) staged.original = room;
    staged.vocab_size = row.vocab_size;
    staged.grammatical = share(row.grammatical);
    staged.allowed = share(row.allowed);
    staged.edits = {queue_.stage(row.edits), static_cast<int>(row.edits.size())};
    staged.repetition_penalty = row.repetition_penalty;
    staged.temperature = row.temperature;
    staged.min_p = row.min_p;
    staged.top_k = row.top_k;
    staged.top_p = row.top_p;
    staged.noise_key = noise::key(row.seed, row.position);
    staged.typical = row.typical.value_or(TypicalAcceptance{});
    staged.column_tokens = share(row.column_tokens).data;
    staged.rank_choices = row.rank_choices;
    return staged;
  }

 private:
  void describe_report(const ScoreReport& report, SelectionRow& staged) {
    staged.reports = true;
    staged.normalizes = report.normalized;
    staged.named = share(report.tokens);
    staged.alternatives = report.tokens.empty() ? std::clamp(report.alternatives, 0, staged.width) : staged.named.size;
    staged.first_alternative = std::exchange(alternatives_, alternatives_ + staged.alternatives);
  }

  // Rows often point to the same mask or table, which is sent once.
  template <typename T>
  DeviceSpan<T> share(std::span<const T> values) {
    if (values.empty()) return {};
    const void*& staged = shared_[{values.data(), values.size_bytes()}];
    if (staged == nullptr) staged = queue_.stage(values);
    return {static_cast<const T*>(staged), static_cast<int>(values.size())};
  }

  Queue& queue_;
  std::map<std::pair<const void*, std::size_t>, const void*> shared_;
  int alternatives_ = 0;
};

TokenLogprobs scores_of(const SelectionRow& row, const SelectionResult& result, const Logprob* alternatives) {
  TokenLogprobs scores{result.chosen, {alternatives, alternatives + row.alternatives}};
  if (row.named.size == 0) {
    std::ranges::sort(scores.top, [](const Logprob& a, const Logprob& b) {
      return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
    });
    for (int i = 0; i < row.alternatives; ++i) scores.top[i].rank = i + 1;
  }
  if (!row.normalizes) return scores;
  const double log_total = std::log(static_cast<double>(result.mass) / kMassOfOne);
  const auto normalize = [&](Logprob& entry) {
    entry.logprob = static_cast<float>(double{entry.logprob} - result.best_score - log_total);
  };
  normalize(scores.chosen);
  std::ranges::for_each(scores.top, normalize);
  return scores;
}

Selection selection_of(const SelectionRow& row, const SelectionResult& result, const Logprob* alternatives) {
  if (result.failure != Selection::Failure::kNone) return {.failure = result.failure};
  return {.token = result.token,
          .scores = row.reports ? scores_of(row, result, alternatives + row.first_alternative) : TokenLogprobs{},
          .runner_up = result.runner_up,
          .confidence = result.confidence,
          .runner_up_confidence = result.runner_up_confidence};
}

}  // namespace

void select_tokens(Context& context, Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections) {
  Queue& queue = context.queue;
  if (logits.count == 0) return;
  if (logits.width > kMostColumns) fail("a GPU takes vocabularies of up to {} tokens; use --device cpu", kMostColumns);
  const std::size_t count = logits.count;
  const std::size_t width = logits.width;
  const bool keeps_copies = std::ranges::any_of(rows, [](const RowSampling& row) { return row.report.has_value(); });
  float* copies = keeps_copies ? context.floats.reserve<float>(queue, count * width) : nullptr;
  RowStager stager(queue);
  std::vector<SelectionRow> staged;
  for (int i = 0; i < logits.count; ++i) {
    staged.push_back(stager.stage(rows[i], logits.row(i), logits.width, keeps_copies ? copies + i * width : nullptr));
  }

  // The results, and then the alternatives, come back in one copy.
  const std::size_t result_bytes = count * sizeof(SelectionResult);
  std::vector<std::byte> answer(result_bytes + stager.alternatives() * sizeof(Logprob));
  std::byte* memory = context.partials.reserve(queue, answer.size());
  queue.push(select_rows({queue.stage(staged), reinterpret_cast<SelectionResult*>(memory),
                          reinterpret_cast<Logprob*>(memory + result_bytes), logits.count, logits.width}));
  queue.read({memory, answer.size()}, answer.data());
  queue.synchronize();
  for (std::size_t i = 0; i < count; ++i) {
    selections[i] = selection_of(staged[i], reinterpret_cast<const SelectionResult*>(answer.data())[i],
                                 reinterpret_cast<const Logprob*>(answer.data() + result_bytes));
  }
}

}  // namespace outrider::cuda
