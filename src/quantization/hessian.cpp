#include "quantization/hessian.h"

#include <algorithm>

namespace outrider::quantization {

void Hessian::add_rows(std::span<const float> rows) {
  for (int first = blocks() * kBlockInputs; first < inputs_; first += kBlockInputs) {
    const int size = std::min(kBlockInputs, inputs_ - first);
    blocks_.emplace_back(Eigen::MatrixXf::Zero(size, size));
  }
  waiting_.insert(waiting_.end(), rows.begin(), rows.end());
}

void Hessian::fold_block(int index) {
  if (waiting_.empty()) return;
  const Eigen::Map<const Eigen::MatrixXf> columns(waiting_.data(), inputs_, waiting_rows());
  Eigen::MatrixXf& block = blocks_[index];
  block.selfadjointView<Eigen::Lower>().rankUpdate(
      columns.middleRows(Eigen::Index{index} * kBlockInputs, block.rows()));
}

}  // namespace outrider::quantization
