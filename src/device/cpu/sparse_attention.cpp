#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "device/cpu/operations.h"
#include "device/cpu/paged_tensors.h"

namespace outrider::cpu {
namespace {

// So many are gathered at once, and stay in a core's cache. Attention sums them as one segment.
constexpr int kGatheredKeys = 128;
constexpr int kScoredKeysPerTask = 8 * kGatheredKeys;
constexpr int kSpansPerThread = 16;

// Consecutive keys of a unit of work: a row, or one key head of it.
struct KeySpan {
  int unit;
  int first;
  int count;
};

// Runs visit(span, its number, thread) on each `length` of each unit's keys, and then conclude(unit, the number of its
// first span, thread). A few units go at a time, for which prepare(spans) makes room.
template <typename Prepare, typename Visit, typename Conclude>
void for_each_span(Context& context, std::span<const int> keys, int length, const Prepare& prepare, const Visit& visit,
                   const Conclude& conclude) {
  const std::ptrdiff_t threads = context.pool.threads();
  for (int end = 0; end < std::ssize(keys);) {
    const int first = end;
    std::vector<KeySpan> spans;
    std::vector<int> first_spans;
    // A unit for each thread to conclude, unless they are so long that their spans' results would take much memory.
    const auto has_room = [&] {
      constexpr int kMostSpans = 1024;
      return std::ssize(spans) < threads * kSpansPerThread || (end - first < threads && std::ssize(spans) < kMostSpans);
    };
    for (; end < std::ssize(keys) && has_room(); ++end) {
      first_spans.push_back(static_cast<int>(spans.size()));
      for (int key = 0; key < keys[end]; key += length) spans.push_back({end, key, std::min(length, keys[end] - key)});
    }
    prepare(spans.size());
    context.pool.run(static_cast<int>(spans.size()), [&](int span, int thread) { visit(spans[span], span, thread); });
    context.pool.run(end - first, [&](int unit, int thread) { conclude(first + unit, first_spans[unit], thread); });
  }
}

// A thread's room for some keys and values, beside one row's queries.
class Gathering {
 public:
  Gathering(Context::PerThread& scratch, const float* queries, int heads, int dim) {
    const std::ptrdiff_t head_stride = round_up(heads, kDepthAlignment);
    const std::ptrdiff_t stride = (divide_up(dim, kDepthAlignment) | 1) * std::ptrdiff_t{kDepthAlignment};
    auto* transposed = scratch.floats.reserve<float>((dim + kGatheredKeys) * head_stride);
    std::fill_n(transposed, dim * head_stride, 0.0F);
    for (int head = 0; head < heads; ++head) {
      for (int i = 0; i < dim; ++i) transposed[i * head_stride + head] = *queries++;
    }
    rows_ = scratch.gathered.reserve<float>(2 * stride * kGatheredKeys);
    keys_ = {transposed, heads, head_stride, rows_, 0, dim, stride, transposed + dim * head_stride};
  }

  float* key(int index) const { return rows_ + index * keys_.stride; }
  float* value(int index) const { return key(kGatheredKeys + index); }
  const GatheredKeys& first_keys(int count) {
    keys_.count = count;
    return keys_;
  }

 private:
  float* rows_;
  GatheredKeys keys_;
};

void score_entries(Context& context, const IndexOp& op, const History& history, const KeySpan& span, float* scores,
                   Context::PerThread& scratch) {
  const PagedTensor& tensor = op.keys.tensor;
  const int heads = op.queries.width / tensor.dim;
  auto* weights = scratch.bytes.reserve<float>(round_up(heads, kDepthAlignment));
  std::fill_n(weights, round_up(heads, kDepthAlignment), 0.0F);
  for (int head = 0; head < heads; ++head) weights[head] = op.weights.is_empty() ? 1 : op.weights.row(span.unit)[head];
  Gathering gathering(scratch, op.queries.row(span.unit), heads, tensor.dim);
  const int first = history.first_run(tensor.ratio) + span.first;
  for (int done = 0; done < span.count; done += kGatheredKeys) {
    const int count = std::min(kGatheredKeys, span.count - done);
    for (int i = 0; i < count; ++i) read_entry(context, history, op.keys, first + done + i, 0, gathering.key(i));
    context.kernels.score_gathered(gathering.first_keys(count), weights, scores + done);
  }
}

// Lists the places of the highest scores in ascending order, counted from `first`.
void list_highest(std::span<float> scores, int first, std::span<int> chosen, Workspace& memory) {
  std::ranges::replace_if(
      scores, [](float score) { return std::isnan(score); }, -std::numeric_limits<float>::infinity());
  const std::span ranked(memory.reserve<float>(scores.size()), scores.size());
  std::ranges::copy(scores, ranked.begin());
  const auto last = ranked.begin() + std::ssize(chosen) - 1;
  std::ranges::nth_element(ranked, last, std::greater());
  const float lowest = *last;
  std::ptrdiff_t ties = std::count(ranked.begin(), last + 1, lowest);
  auto next = chosen.begin();
  for (int place = 0; next != chosen.end(); ++place) {
    if (scores[place] > lowest || (scores[place] == lowest && ties-- > 0)) *next++ = first + place;
  }
}

// The attention of each row's heads that share a key head, which are a unit.
class SparseUnits {
 public:
  SparseUnits(Context& context, const SparseAttentionOp& op)
      : context_(context),
        op_(op),
        paths_(row_paths(*op.batch)),
        heads_(op.queries.width / op.key_dim() / op.kv_heads),
        padded_heads_(round_up(heads_, kDepthAlignment)),
        depth_(round_up(op.value_dim(), kDepthAlignment)) {}

  std::vector<int> key_counts() const {
    std::vector<int> counts;
    for (int row = 0; row < std::ssize(paths_) && !paths_[row].is_padding(); ++row)
      counts.insert(counts.end(), op_.kv_heads, seen_by(history_of(row)).count());
    return counts;
  }

  std::size_t partial_floats() const { return padded_heads_ * (depth_ + std::size_t{2}); }

  void attend(const KeySpan& span, float* partial, Context::PerThread& scratch) const {
    const History history = history_of(span.unit / op_.kv_heads);
    const SeenKeys seen = seen_by(history);
    const int head = span.unit % op_.kv_heads;
    const PagedEntries recent{op_.recent};
    Gathering gathering(scratch, heads_of(op_.queries, span.unit, op_.key_dim()), heads_, op_.key_dim());
    for (int i = 0; i < span.count; ++i) {
      const PagedEntries& source = seen.is_recent(span.first + i) ? recent : op_.entries;
      const int entry = seen.entry(span.first + i);
      read_entry(context_, history, source, entry, head, gathering.key(i));
      if (op_.latent_dim == 0) read_entry(context_, history, source, entry, op_.kv_heads + head, gathering.value(i));
    }
    const float* values = op_.latent_dim == 0 ? gathering.value(0) : gathering.key(0);
    context_.kernels.attend_gathered(gathering.first_keys(span.count), op_.scale, values, depth_, partial_at(partial));
  }

  void merge(int unit, float* partials, int count, Context::PerThread& scratch) const {
    auto* memory = scratch.floats.reserve<float>(partial_floats());
    std::fill_n(memory, partial_floats(), 0.0F);
    const PartialAttention sum = partial_at(memory);
    for (int i = 0; i < count; ++i)
      context_.kernels.merge(partial_at(partials + i * partial_floats()), heads_, depth_, sum);
    float* output = heads_of(op_.output, unit, op_.value_dim());
    for (int head = 0; head < heads_; ++head) {
      const float sink =
          op_.sinks != nullptr ? std::exp(op_.sinks[unit % op_.kv_heads * heads_ + head] - sum.maxima[head]) : 0;
      const float inverse = count > 0 ? 1 / (sum.totals[head] + sink) : 0;
      const float* values = sum.outputs + std::ptrdiff_t{head} * depth_;
      output = std::transform(values, values + op_.value_dim(), output, [=](float value) { return value * inverse; });
    }
  }

 private:
  History history_of(int row) const { return {paths_.data(), row, op_.batch->futures()}; }
  SeenKeys seen_by(const History& history) const {
    const int* chosen = op_.chosen.is_empty() ? nullptr : op_.chosen.row<int>(history.row());
    return {history, op_.entries.tensor, chosen, op_.run, op_.window};
  }
  float* heads_of(Rows rows, int unit, int dim) const {
    return rows.row(unit / op_.kv_heads) + std::ptrdiff_t{unit % op_.kv_heads} * heads_ * dim;
  }
  PartialAttention partial_at(float* memory) const {
    return {memory, memory + padded_heads_, memory + std::ptrdiff_t{2} * padded_heads_};
  }

  Context& context_;
  const SparseAttentionOp& op_;
  std::vector<RowPath> paths_;
  int heads_;
  int padded_heads_;
  int depth_;
};

}  // namespace

void run(Context& context, const IndexOp& op) {
  const std::vector<RowPath> paths = row_paths(*op.batch);
  const auto history_of = [&](int row) { return History(paths.data(), row, op.batch->futures()); };
  const int ratio = op.keys.tensor.ratio;
  const int most = op.chosen.width - 1;
  // A row that can have all its entries scores none.
  std::vector<int> scored;
  for (int row = 0; row < std::ssize(paths) && !paths[row].is_padding(); ++row)
    scored.push_back(history_of(row).runs(ratio) > most ? history_of(row).runs(ratio) : 0);
  float* scores = nullptr;
  const auto scores_of = [&](int span) { return scores + std::ptrdiff_t{span} * kScoredKeysPerTask; };
  for_each_span(
      context, scored, kScoredKeysPerTask,
      [&](std::size_t spans) { scores = context.shared.reserve<float>(spans * kScoredKeysPerTask); },
      [&](const KeySpan& span, int number, int thread) {
        score_entries(context, op, history_of(span.unit), span, scores_of(number), context.per_thread[thread]);
      },
      [&](int row, int first_span, int thread) {
        int* count = op.chosen.row<int>(row);
        *count = std::min(history_of(row).runs(ratio), most);
        const std::span chosen(count + 1, *count);
        const int first = history_of(row).first_run(ratio);
        if (scored[row] == 0) return std::iota(chosen.begin(), chosen.end(), first);
        list_highest(std::span(scores_of(first_span), scored[row]), first, chosen, context.per_thread[thread].floats);
      });
}

void run(Context& context, const SparseAttentionOp& op) {
  if (op.queries.is_empty()) return;
  const SparseUnits units(context, op);
  const std::vector<int> keys = units.key_counts();
  float* partials = nullptr;
  const auto partial_of = [&](int span) { return partials + span * units.partial_floats(); };
  for_each_span(
      context, keys, kGatheredKeys,
      [&](std::size_t spans) { partials = context.shared.reserve<float>(spans * units.partial_floats()); },
      [&](const KeySpan& span, int number, int thread) {
        units.attend(span, partial_of(number), context.per_thread[thread]);
      },
      [&](int unit, int first_span, int thread) {
        units.merge(unit, partial_of(first_span), divide_up(keys[unit], kGatheredKeys), context.per_thread[thread]);
      });
}

}  // namespace outrider::cpu
