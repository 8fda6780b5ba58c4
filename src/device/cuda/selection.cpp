#include "device/cuda/kernels/selection.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "device/cpu/memory.h"
#include "device/cuda/operations.h"

namespace outrider::cuda {
namespace {

constexpr std::size_t kSmallestResults = 16 << 10;
// The memory plan has room for only so many results on the GPU. It is enough for all of one row's scores.
constexpr std::size_t kMostHeldBytes = 4 << 20;

int alternatives_of(const RowSampling& row, int width) {
  if (!row.report) return 0;
  if (!row.report->tokens.empty()) return static_cast<int>(row.report->tokens.size());
  return std::clamp(row.report->alternatives, 0, std::min(width, row.columns));
}

std::size_t result_bytes(std::span<const RowSampling> rows, int width) {
  std::size_t bytes = 0;
  for (const RowSampling& row : rows) bytes += sizeof(SelectionResult) + alternatives_of(row, width) * sizeof(Logprob);
  return bytes;
}

// Puts rows into the form that the kernel reads.
class RowStager {
 public:
  explicit RowStager(Queue& queue) : queue_(queue) {}

  // `room` has twice the width, for scratch and for the scores to report.
  SelectionRow stage(const RowSampling& row, float* logits, int widest, float* room) {
    const int width = std::min(widest, row.columns);
    SelectionRow staged{.logits = logits,
                        .scratch = reinterpret_cast<int*>(room),
                        .width = width,
                        .vocab_size = width,
                        .given = row.given,
                        .future = row.future};
    if (row.report) describe_report(*row.report, alternatives_of(row, width), staged);
    if (row.given != kNoToken) return staged;
    if (row.report && !row.report->processed) staged.original = room + widest;
    if (row.report && row.report->processed && row.temperature > 0) staged.processed = room + widest;
    staged.vocab_size = row.vocab_size;
    staged.grammatical = share(row.grammatical);
    staged.allowed = share(row.allowed);
    staged.biases = {queue_.stage_indirect(row.biases), static_cast<int>(row.biases.size())};
    if (row.penalties) describe_penalties(*row.penalties, staged);
    staged.temperature = row.temperature;
    staged.min_p = row.min_p;
    staged.top_k = row.top_k;
    staged.top_p = row.top_p;
    staged.seed = row.seed;
    staged.position = row.position;
    staged.typical = row.typical.value_or(TypicalAcceptance{});
    staged.rank_choices = row.rank_choices;
    return staged;
  }

 private:
  void describe_penalties(const Penalties& penalties, SelectionRow& staged) {
    staged.penalizes = true;
    staged.history = {penalties.history, penalties.tokens};
    staged.prompt_tokens = penalties.prompt_tokens;
    staged.ahead = {queue_.stage_indirect(penalties.ahead), static_cast<int>(penalties.ahead.size())};
    staged.repetition_penalty = penalties.repetition;
    staged.frequency_penalty = penalties.frequency;
    staged.presence_penalty = penalties.presence;
  }

  void describe_report(const ScoreReport& report, int alternatives, SelectionRow& staged) {
    staged.reports = true;
    staged.normalizes = report.normalized;
    staged.named = share(report.tokens);
    staged.alternatives = alternatives;
    staged.first_alternative = std::exchange(alternatives_, alternatives_ + staged.alternatives);
  }

  // Rows often point to the same mask or table, which is sent once.
  template <typename T>
  DeviceSpan<T> share(std::span<const T> values) {
    if (values.empty()) return {};
    const void*& staged = shared_[{values.data(), values.size_bytes()}];
    if (staged == nullptr) staged = queue_.stage_indirect(values);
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
  if (row.width == 0) return {};
  if (result.failure != Selection::Failure::kNone) return {.failure = result.failure};
  return {.token = result.token,
          .scores = row.reports ? scores_of(row, result, alternatives + row.first_alternative) : TokenLogprobs{},
          .runner_up = result.runner_up,
          .confidence = result.confidence,
          .runner_up_confidence = result.runner_up_confidence};
}

PendingSelections launch_selection(Context& context, const SelectOp& op) {
  Queue& queue = context.queue;
  const Rows logits = op.logits;
  const std::size_t count = logits.count;
  const std::size_t room = std::size_t{2} * logits.width;
  auto* rooms = context.floats.reserve<float>(queue, count * room);
  RowStager stager(queue);
  PendingSelections pending{.bytes = result_bytes(op.rows, logits.width)};
  // In few sizes, so that the heap has a spare one.
  pending.results = queue.allocate(std::bit_ceil(std::max(pending.bytes, kSmallestResults)));
  auto* results = pointer_to<SelectionResult>(pending.results);
  for (int i = 0; i < logits.count; ++i) {
    SelectionRow& row =
        pending.rows.emplace_back(stager.stage(op.rows[i], logits.row(i), logits.width, rooms + i * room));
    row.result = results + i;
    row.listed = reinterpret_cast<Logprob*>(results + count) + row.first_alternative;
  }
  // Staging sets it afresh for each replay, with no launch of its own.
  auto* progress = const_cast<SelectionProgress*>(queue.stage(std::vector<SelectionProgress>(count)));
  const SelectionArgs args{queue.stage(pending.rows), progress, op.futures, op.reduced, logits.count, logits.width};
  for (const Launch& launch : select_rows(args, queue.traits())) queue.push(launch);
  return pending;
}

// Selects a few rows at a time, and waits for their results, so that the next can have the same memory.
void select_and_read(Context& context, const SelectOp& op) {
  for (int first = 0, count = 0; first < op.logits.count; first += count) {
    const auto fits = [&](int rows) {
      return result_bytes(op.rows.subspan(first, rows), op.logits.width) <= kMostHeldBytes;
    };
    for (count = 1; first + count < op.logits.count && fits(count + 1);) ++count;
    PendingSelections pending = launch_selection(
        context, {op.logits.slice(first, count), op.rows.subspan(first, count), op.futures, op.reduced});
    const Memory on_gpu = std::exchange(pending.results, cpu::map_memory(pending.bytes));
    context.queue.read({on_gpu.get(), pending.bytes}, pending.results.get());
    pending.is_read = true;
    context.selections.push_back(std::move(pending));
  }
}

}  // namespace

void run(Context& context, const SelectOp& op) {
  if (op.logits.count == 0) return;
  if (op.logits.width > kMostColumns)
    fail("a GPU takes vocabularies of up to {} tokens; use --device cpu", kMostColumns);
  std::size_t held = result_bytes(op.rows, op.logits.width);
  for (const PendingSelections& pending : context.selections) held += pending.is_read ? 0 : pending.bytes;
  if (held > kMostHeldBytes) return select_and_read(context, op);
  context.selections.push_back(launch_selection(context, op));
}

void add_selections(const PendingSelections& pending, std::vector<Selection>& selections) {
  const auto* results = pointer_to<const SelectionResult>(pending.results);
  const auto* alternatives = reinterpret_cast<const Logprob*>(results + pending.rows.size());
  for (const SelectionRow& row : pending.rows) selections.push_back(selection_of(row, *results++, alternatives));
}

void run(Context& context, const KeepTopOp& op) {
  if (op.logits.count > 0 && op.count < op.scores.width)
    context.queue.push(keep_top({op.scores, op.logits, op.count, KeepTopOp::kDropped}));
}

void run(Context& context, const AcceptOp& op) {
  if (op.trees.empty()) return;
  Queue& queue = context.queue;
  queue.push(accept_trees({queue.stage(op.trees), queue.stage_list(op.nodes), op.futures, std::ssize(op.trees)}));
}

}  // namespace outrider::cuda
