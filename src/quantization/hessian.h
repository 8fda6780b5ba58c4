#pragma once

#include <Eigen/Core>
#include <span>
#include <vector>

namespace outrider::quantization {

// The sum of x xᵀ over a matrix's inputs x, which says what an error in its weights costs its outputs. Only blocks on
// the diagonal are kept, so that memory and time grow with the number of inputs rather than with its square.
class Hessian {
 public:
  static constexpr int kBlockInputs = 1024;

  explicit Hessian(int inputs) : inputs_(inputs) {}

  // Rows wait until `fold_block` has taken them into each block, which threads may do at once.
  void add_rows(std::span<const float> rows);
  int waiting_rows() const { return static_cast<int>(waiting_.size() / inputs_); }
  void fold_block(int index);
  void drop_waiting_rows() { waiting_.clear(); }

  // There are none until it has had a row.
  int blocks() const { return static_cast<int>(blocks_.size()); }
  // Its lower triangle.
  const Eigen::MatrixXf& block(int index) const { return blocks_[index]; }

 private:
  int inputs_;
  std::vector<float> waiting_;
  std::vector<Eigen::MatrixXf> blocks_;
};

}  // namespace outrider::quantization
