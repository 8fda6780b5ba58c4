#include "quantization/gptq.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/rounding.h"

namespace outrider::quantization {
namespace {

using Eigen::ArrayXf;
using Eigen::Index;
using Eigen::MatrixXf;

constexpr int kRowsPerTask = 128;
// The errors of so many inputs are fed forward in one matrix product.
constexpr Index kBatchInputs = 32;
// A short text overstates correlations. So each variance grows by a share of itself, and of their mean.
constexpr double kOwnDamping = 0.05;
constexpr double kMeanDamping = 0.01;

// What a block's Hessian says about rounding its inputs.
struct Feedback {
  std::vector<Index> order;  // From the least active input, which is rounded last.
  MatrixXf gains;            // In that order: (j, k) is the share of j's error that k makes up for. Empty is none.
  ArrayXf importance;        // For each input, the cost of the error that no later one makes up for.
};

Feedback feedback_of(const MatrixXf* lower, Index size) {
  Feedback feedback{.order = std::vector<Index>(size), .importance = ArrayXf::Ones(size)};
  std::iota(feedback.order.begin(), feedback.order.end(), 0);
  if (lower == nullptr || lower->trace() == 0) return feedback;
  std::ranges::stable_sort(feedback.order, {}, [&](Index input) { return (*lower)(input, input); });
  const MatrixXf whole = lower->selfadjointView<Eigen::Lower>();
  Eigen::MatrixXd damped = whole(feedback.order, feedback.order).cast<double>();
  damped /= damped.diagonal().mean();
  damped.diagonal() = damped.diagonal().array() * (1 + kOwnDamping) + kMeanDamping;
  const MatrixXf factor = Eigen::MatrixXd(damped.llt().matrixL()).cast<float>();
  feedback.gains = factor * factor.diagonal().cwiseInverse().asDiagonal();
  feedback.importance(feedback.order) = factor.diagonal().array().square();
  return feedback;
}

// Rounds some rows of one block, all side by side.
class BlockRounder {
 public:
  BlockRounder(MatrixXf weights, const Feedback& feedback, int bits, int group)
      : weights_(std::move(weights)),
        feedback_(feedback),
        middle_(static_cast<float>(1 << (bits - 1))),
        group_(group),
        scales_(weights_.rows(), weights_.cols() / group),
        levels_(weights_.rows(), weights_.cols()) {
    for (Index index = 0; index < scales_.cols(); ++index) scales_.col(index) = search_scales(index * group);
    round_inputs();
  }

  const MatrixXf& scales() const { return scales_; }
  const MatrixXf& levels() const { return levels_; }

 private:
  static ArrayXf inverse_of(const ArrayXf& scales) { return (scales != 0).select(scales.inverse(), 0); }

  template <typename Exact>
  auto nearest_levels(const Exact& exact) const {
    return exact.max(-middle_).min(middle_ - 1).rint();
  }

  // The levels reach further below zero than above, so a scale's sign puts the group's extreme there. Candidates end a
  // little beyond or before it, and each is refitted by least squares.
  ArrayXf search_scales(Index first) const {
    const auto group = weights_.middleCols(first, group_).array();
    const ArrayXf highest = group.rowwise().maxCoeff();
    const ArrayXf lowest = group.rowwise().minCoeff();
    const ArrayXf extreme = (highest > -lowest).select(highest, lowest);
    const ArrayXf zeros = ArrayXf::Zero(group.rows());
    ArrayXf best = zeros;
    ArrayXf most_explained = zeros;
    ArrayXf levels = zeros;
    constexpr int kCandidates = 12;
    for (int candidate = 0; candidate < kCandidates; ++candidate) {
      const float reach = middle_ - 1 + 0.25F * static_cast<float>(candidate);
      const ArrayXf inverse = -reach * inverse_of(extreme);
      ArrayXf products = zeros;
      ArrayXf squares = zeros;
      for (Index i = 0; i < group_; ++i) {
        levels = nearest_levels(group.col(i) * inverse);
        products += feedback_.importance[first + i] * levels * group.col(i);
        squares += feedback_.importance[first + i] * levels.square();
      }
      const ArrayXf scale = products * inverse_of(squares);
      best = (scale * products > most_explained).select(scale, best);
      most_explained = most_explained.max(scale * products);
    }
    return best.unaryExpr([](float scale) { return from_float16(to_float16(from_bfloat16(to_bfloat16(scale)))); });
  }

  void round_inputs() {
    const MatrixXf& gains = feedback_.gains;
    const Index size = weights_.cols();
    MatrixXf errors(weights_.rows(), size);
    for (Index end = size; end > 0; end -= kBatchInputs) {
      const Index first = end - kBatchInputs;
      MatrixXf shifts = MatrixXf::Zero(weights_.rows(), kBatchInputs);
      if (gains.size() > 0)
        shifts.noalias() += errors.rightCols(size - end) * gains.block(end, first, size - end, kBatchInputs);
      for (Index k = end - 1; k >= first; --k) {
        const Index input = feedback_.order[k];
        const ArrayXf scales = scales_.col(input / group_);
        levels_.col(input) = nearest_levels((weights_.col(input) + shifts.col(k - first)).array() * inverse_of(scales));
        errors.col(k) = weights_.col(input).array() - levels_.col(input).array() * scales;
        if (gains.size() > 0)
          shifts.leftCols(k - first).noalias() += errors.col(k) * gains.row(k).segment(first, k - first);
      }
    }
  }

  MatrixXf weights_;
  const Feedback& feedback_;
  float middle_;
  Index group_;
  MatrixXf scales_;
  MatrixXf levels_;
};

template <typename Value>
using RowMajor = Eigen::Map<Eigen::Matrix<Value, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

}  // namespace

RoundedMatrix round_matrix(const HostTensor& matrix, const Hessian* hessian, int bits, int group, ThreadPool& pool) {
  const Index outputs = matrix.shape[0];
  const Index inputs = matrix.shape[1];
  constexpr Index kBlock = Hessian::kBlockInputs;
  const auto width_of = [&](Index block) { return std::min(kBlock, inputs - block * kBlock); };
  std::vector<Feedback> feedback(divide_up(inputs, kBlock));
  pool.run(static_cast<int>(feedback.size()), [&](int block, int /*thread*/) {
    const bool is_measured = hessian != nullptr && hessian->blocks() > 0;
    feedback[block] = feedback_of(is_measured ? &hessian->block(block) : nullptr, width_of(block));
  });

  RoundedMatrix rounded{bits, group, std::vector<std::uint8_t>(outputs * inputs),
                        std::vector<float>(outputs * inputs / group)};
  RowMajor<std::uint8_t> codes(rounded.codes.data(), outputs, inputs);
  RowMajor<float> scales(rounded.scales.data(), outputs, inputs / group);
  pool.run(divide_up(static_cast<int>(outputs), kRowsPerTask), [&](int task, int /*thread*/) {
    const Index top = Index{task} * kRowsPerTask;
    const Index rows = std::min<Index>(kRowsPerTask, outputs - top);
    std::vector<float> values = matrix.rows(top, rows).to_floats();
    const RowMajor<float> weights(values.data(), rows, inputs);
    if (!(weights.array().abs() < 65504).all())
      fail("{} has a weight that is not finite, or beyond float16's range; fetch the checkpoint again", matrix.name);
    for (Index block = 0; block < std::ssize(feedback); ++block) {
      const Index first = block * kBlock;
      const Index width = width_of(block);
      const BlockRounder rounder(weights.middleCols(first, width), feedback[block], bits, group);
      codes.block(top, first, rows, width) = (rounder.levels().array() + (1 << (bits - 1))).cast<std::uint8_t>();
      scales.block(top, first / group, rows, width / group) = rounder.scales();
    }
  });
  return rounded;
}

}  // namespace outrider::quantization
