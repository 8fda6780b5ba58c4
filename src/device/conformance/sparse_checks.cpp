#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "device/conformance/checks.h"
#include "device/conformance/paged_layer.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

// `write` fills rows of int32, which start as zeros.
template <typename Write>
Matrix integers_from(Device& device, int count, int width, const Write& write) {
  const IntBuffer memory = upload_ints(device, std::vector<int>(static_cast<std::size_t>(count) * width));
  const Rows rows{memory.get(), count, width, width, DType::kInt32};
  write(rows);
  Matrix matrix(count, width);
  std::ranges::transform(device.download(rows), matrix.values.begin(),
                         [](float bits) { return static_cast<float>(std::bit_cast<int>(bits)); });
  return matrix;
}

// The pool of the run that ends before `end`. `bias` is as the operation's.
Matrix pooled_by_scores(const Matrix& tokens, const Matrix& bias, int dim, int first_position, int end) {
  const int ratio = bias.count;
  const int halves = bias.width / dim;
  Matrix sums(1, dim);
  for (int i = 0; i < dim && end - ratio >= first_position; ++i) {
    double sum = 0;
    double total = 0;
    for (int position = end - halves * ratio; position < end; ++position) {
      if (position < round_up(first_position, ratio)) continue;
      const int column = (halves == 2 && position >= end - ratio ? dim : 0) + i;
      const double weight = std::exp(tokens.at(position, bias.width + column) + bias.at(position % ratio, column));
      sum += weight * tokens.at(position, column);
      total += weight;
    }
    sums.at(0, i) = static_cast<float>(sum / total);
  }
  return sums;
}

void pools(Trial& trial) {
  constexpr int kDim = 21;
  for (const auto& [vectors, ratio] : {std::pair(4, 4), std::pair(2, 7)}) {
    trial.about(fmt::format("{} vectors in runs of {}", vectors, ratio));
    const Matrix inputs = trial.random(30, vectors * kDim);
    const Matrix bias = trial.random(ratio, vectors / 2 * kDim);
    const Buffer placed = upload_vector(trial.device(), bias.values);
    const auto run = [&, ratio = ratio](const PagedCase::Pass& pass) {
      const Placed output = trial.blank(pass.batch.size(), kDim, Layout::kSkewed);
      pass.device.run(PagedWriteOp{pass.inputs, pass.tensors[0], &pass.batch});
      pass.device.run(PoolOp{pass.tensors[0], ratio, placed.get(), output.rows, &pass.batch});
      return trial.read(output);
    };
    const auto reference = [&](int first_position, int end) {
      return pooled_by_scores(inputs, bias, kDim, first_position, end - end % bias.count);
    };
    check_paged_case(trial, {{{.vectors = vectors, .dim = kDim, .type = DType::kBFloat16}},
                             inputs,
                             run,
                             reference,
                             tolerance_of(DType::kFloat32)});
  }
}

struct SparseShape {
  DType type = DType::kFloat32;
  int length = 40;
  HeadShape heads;
  int latent_dim = 0;
  int ratio = 1;           // Of the index keys.
  bool is_pooled = false;  // Whether that of the attention's keys too. Otherwise runs of tokens are chosen.
  int most = 0;            // Zero is no index.
  int window = 0;
  int index_heads = 3;
  bool has_weights = true;
};

// An index and the attention that follows it. Pools are means. The index's values are small integers, so that its
// scores are exact, and often tie. A row's results are its choices and then its attention.
class SparseCase {
 public:
  static constexpr int kIndexDim = 6;

  SparseCase(Trial& trial, const SparseShape& shape)
      : trial_(trial),
        shape_(shape),
        vectors_(shape.latent_dim > 0 ? 1 : 2 * shape.heads.kv_heads),
        index_(trial.random(shape.length, (1 + shape.index_heads) * kIndexDim + shape.index_heads)),
        keys_(trial.random(shape.length, vectors_ * shape.heads.head_dim)),
        queries_(trial.random(shape.length, shape.heads.query_width())),
        sinks_(trial.random(1, shape.heads.heads)),
        placed_sinks_(shape.window > 0 ? upload_vector(trial.device(), sinks_.values) : nullptr) {
    for (float& value : index_.values) value = std::round(value);
  }

  void check() {
    const int dim = shape_.heads.head_dim;
    check_paged_case(trial_, {{{.dim = kIndexDim},
                               {.dim = kIndexDim, .ratio = shape_.ratio, .type = DType::kBFloat16},
                               {.vectors = vectors_, .dim = dim, .type = shape_.type},
                               {.dim = dim, .ratio = shape_.ratio, .type = shape_.type}},
                              side_by_side(side_by_side(index_, keys_), queries_),
                              [this](const PagedCase::Pass& pass) { return run(pass); },
                              [this](int first_position, int end) { return reference(first_position, end); },
                              tolerance_of(shape_.type)});
  }

 private:
  int value_dim() const { return shape_.latent_dim > 0 ? shape_.latent_dim : shape_.heads.head_dim; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.heads.head_dim)); }

  // So that the tolerance for attention hides no wrong choice.
  static Matrix with_choices(const Matrix& choices, const Matrix& attended) {
    Matrix signs = choices;
    for (float& value : signs.values) value = std::cos(value);
    return side_by_side(signs, attended);
  }

  Matrix run(const PagedCase::Pass& pass) {
    const int rows = pass.batch.size();
    const auto pool = [&](Rows tokens, int tensor) {
      Placed latest = trial_.blank(rows, tokens.width);
      pass.device.run(PagedWriteOp{tokens, pass.tensors[tensor], &pass.batch});
      if (tokens.width > pass.tensors[tensor].dim) return latest;
      pass.device.run(PoolOp{pass.tensors[tensor], shape_.ratio, nullptr, latest.rows, &pass.batch});
      pass.device.run(PagedWriteOp{latest.rows, pass.tensors[tensor + 1], &pass.batch});
      return latest;
    };
    const Placed index_keys = pool(pass.inputs.columns(0, kIndexDim), 0);
    const Placed keys = pool(pass.inputs.columns(index_.width, keys_.width), 2);
    const Placed output = trial_.blank(rows, shape_.heads.heads * value_dim(), Layout::kSkewed);
    const Matrix choices = integers_from(pass.device, rows, 1 + shape_.most, [&](Rows chosen) {
      const int heads = shape_.index_heads;
      const Rows weights = pass.inputs.columns(index_.width - heads, shape_.has_weights ? heads : 0);
      if (shape_.most > 0) {
        pass.device.run(IndexOp{pass.inputs.columns(kIndexDim, heads * kIndexDim),
                                weights,
                                {pass.tensors[1], index_keys.rows},
                                chosen,
                                &pass.batch});
      }
      pass.device.run(SparseAttentionOp{.queries = pass.inputs.columns(index_.width + keys_.width, queries_.width),
                                        .entries = {pass.tensors[shape_.is_pooled ? 3 : 2], keys.rows},
                                        .chosen = shape_.most > 0 ? chosen : Rows{},
                                        .run = shape_.is_pooled ? 1 : shape_.ratio,
                                        .recent = pass.tensors[2],
                                        .window = shape_.window,
                                        .kv_heads = shape_.heads.kv_heads,
                                        .latent_dim = shape_.latent_dim,
                                        .scale = scale(),
                                        .sinks = placed_sinks_.get(),
                                        .output = output.rows,
                                        .batch = &pass.batch});
    });
    return with_choices(choices, trial_.read(output));
  }

  Matrix mean_of_run(const Matrix& tokens, int run) const {
    Matrix sum(1, tokens.width);
    for (int i = 0; i < shape_.ratio; ++i) sum = sum + tokens.slice(run * shape_.ratio + i, 1);
    return sum.scaled(1 / static_cast<float>(shape_.ratio));
  }

  std::vector<int> choose(int first_position, int end) const {
    const int first = divide_up(first_position, shape_.ratio);
    std::vector<int> runs = counting(first, std::max(end / shape_.ratio - first, 0));
    if (shape_.most == 0 || std::ssize(runs) <= shape_.most) return runs;
    std::vector<double> scores(end);
    for (const int run : runs) {
      const Matrix key = mean_of_run(index_, run);
      for (int head = 0; head < shape_.index_heads; ++head) {
        double product = 0;
        for (int i = 0; i < kIndexDim; ++i) product += key.at(0, i) * index_.at(end - 1, (1 + head) * kIndexDim + i);
        const float weight = shape_.has_weights ? index_.at(end - 1, index_.width - shape_.index_heads + head) : 1;
        scores[run] += weight * std::max(product, 0.0);
      }
    }
    std::ranges::stable_sort(runs, [&](int a, int b) { return scores[a] > scores[b]; });
    runs.resize(shape_.most);
    std::ranges::sort(runs);
    return runs;
  }

  Matrix reference(int first_position, int end) const {
    const std::vector<int> runs = choose(first_position, end);
    Matrix choices(1, 1 + shape_.most);
    Matrix seen(0, keys_.width);
    for (const int run : runs) {
      if (shape_.most > 0) choices.values[static_cast<int>(++choices.values[0])] = static_cast<float>(run);
      seen.append(shape_.is_pooled ? mean_of_run(keys_, run) : keys_.slice(run * shape_.ratio, shape_.ratio));
    }
    const int first_recent = std::max(end - (shape_.is_pooled ? shape_.window : end % shape_.ratio), first_position);
    seen.append(keys_.slice(first_recent, end - first_recent));
    return with_choices(choices, attend(queries_.slice(end - 1, 1), seen));
  }

  Matrix attend(const Matrix& queries, const Matrix& seen) const {
    const auto [heads, kv_heads, dim] = shape_.heads;
    Matrix output(1, heads * value_dim());
    for (int head = 0; head < heads && seen.count > 0; ++head) {
      const int key = head / (heads / kv_heads) * dim;
      const int value = shape_.latent_dim > 0 ? key : key + kv_heads * dim;
      const Matrix scores = product(queries.columns(head * dim, dim), seen.columns(key, dim)).scaled(scale());
      double total = placed_sinks_ ? std::exp(sinks_.values[head]) : 0;
      for (const float score : scores.values) total += std::exp(score);
      for (int row = 0; row < seen.count; ++row) {
        const auto weight = static_cast<float>(std::exp(scores.values[row]) / total);
        for (int i = 0; i < value_dim(); ++i) output.at(0, head * value_dim() + i) += weight * seen.at(row, value + i);
      }
    }
    return output;
  }

  Trial& trial_;
  SparseShape shape_;
  int vectors_;
  Matrix index_;  // The key, the queries and their weights.
  Matrix keys_;
  Matrix queries_;
  Matrix sinks_;
  Buffer placed_sinks_;
};

void check_sparse(Trial& trial, const SparseShape& shape) {
  trial.about(fmt::format("{}, {} heads of {}, {} runs of {}, window {}", name_of(shape.type), shape.heads.heads,
                          shape.heads.head_dim, shape.most, shape.ratio, shape.window));
  SparseCase(trial, shape).check();
}

void chosen_tokens(Trial& trial) {
  check_sparse(trial, {.heads = {5, 1, 26}, .latent_dim = 20, .most = 7, .index_heads = 19});
  check_sparse(trial, {.type = DType::kBFloat16, .length = 18, .heads = {1, 1, 576}, .latent_dim = 512, .most = 3});
  for (const DType type : {DType::kFloat16, DType::kInt8, DType::kFloat8E4M3, DType::kFloat8E5M2})
    check_sparse(trial, {.type = type, .length = 18, .heads = {2, 1, 19}, .latent_dim = 16, .most = 4});
}

void chosen_runs(Trial& trial) {
  check_sparse(trial, {.heads = {6, 2, 10}, .ratio = 4, .most = 3, .has_weights = false});
  check_sparse(trial, {.type = DType::kInt8, .length = 24, .heads = {18, 1, 8}, .ratio = 2, .most = 2});
}

void pooled_entries(Trial& trial) {
  check_sparse(trial, {.heads = {3, 1, 22}, .latent_dim = 22, .ratio = 4, .is_pooled = true, .most = 3, .window = 5});
  check_sparse(trial, {DType::kBFloat16, 50, {2, 1, 6}, 6, 8, true, 0, 3});
  check_sparse(trial, {DType::kInt8, 24, {2, 1, 34}, 34, 2, true, 4, 30});
}

// More keys than devices gather, score or hold as candidates at once.
void long_index(Trial& trial) {
  check_sparse(trial, {.length = 200, .heads = {1, 1, 4}, .latent_dim = 4, .most = 2, .index_heads = 2});
  check_sparse(trial, {.length = 150, .heads = {1, 1, 4}, .ratio = 4, .most = 34, .index_heads = 2});
}

void hashed_ngrams(Trial& trial) {
  static constexpr TokenId kBoundary = 6;
  static constexpr std::uint64_t kMultipliers[] = {0x1234567890abd, 0xfedcba98765, 0x777777777777777};
  static constexpr int kModuli[] = {1009, 1013, 1019, 7};
  const auto run = [](const PagedCase::Pass& pass) {
    return integers_from(pass.device, pass.batch.size(), 4, [&](Rows hashes) {
      pass.device.run(HashNgramsOp{pass.tensors[0], kBoundary, kMultipliers, kModuli, hashes, &pass.batch});
    });
  };
  const auto reference = [](int first_position, int end) {
    const int start = end - 1 > kBoundary ? kBoundary + 1 : first_position;
    const auto term = [&](int back) {
      return (end - 1 - back >= start ? end - 1 - back : kBoundary) * kMultipliers[back];
    };
    Matrix hashes(1, 4);
    for (int i = 0; i < 4; ++i)
      hashes.values[i] = static_cast<float>((term(0) ^ term(1) ^ (i < 2 ? 0 : term(2))) % kModuli[i]);
    return hashes;
  };
  check_paged_case(trial, {{{.dim = 1, .type = DType::kInt32}}, Matrix(20, 1), run, reference, 0});
}

void dilated_convolution(Trial& trial) {
  constexpr int kDim = 140;
  constexpr int kDilation = 3;
  const Matrix inputs = trial.random(24, kDim);
  const Matrix weights = trial.random(4, kDim);
  const Buffer placed = upload_vector(trial.device(), weights.values);
  const auto run = [&](const PagedCase::Pass& pass) {
    const Placed output = trial.place(Matrix(pass.batch.size(), kDim, 1), Layout::kSkewed);
    pass.device.run(PagedWriteOp{pass.inputs, pass.tensors[0], &pass.batch});
    pass.device.run(
        DilatedConvolutionOp{pass.tensors[0], placed.get(), weights.count, kDilation, output.rows, &pass.batch});
    return trial.read(output);
  };
  const auto reference = [&](int first_position, int end) {
    Matrix sum(1, kDim);
    for (int tap = weights.count - 1, at = end - 1; tap >= 0 && at >= first_position; --tap, at -= kDilation)
      sum = sum + inputs.slice(at, 1) * weights.slice(tap, 1);
    return activated(sum, Activation::kSilu) + Matrix(1, kDim, 1);
  };
  check_paged_case(trial, {{{.dim = kDim}}, inputs, run, reference, tolerance_of(DType::kFloat32)});
}

}  // namespace

std::vector<Check> sparse_checks() {
  return {{"sparse/pools", pools},
          {"sparse/chosen-tokens", chosen_tokens},
          {"sparse/chosen-runs", chosen_runs},
          {"sparse/pooled-entries", pooled_entries},
          {"sparse/long-index", long_index},
          {"sparse/hashed-ngrams", hashed_ngrams},
          {"sparse/dilated-convolution", dilated_convolution}};
}

}  // namespace outrider::conformance
