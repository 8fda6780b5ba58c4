#pragma once

#include <span>
#include <vector>

#include "device/device.h"

// The suite's matrices on the host, and the reference's arithmetic on them. It sums in double precision.
namespace outrider::conformance {

struct Matrix {
  Matrix(int row_count, int row_width, float value = 0);

  float& at(int row, int column) { return values[row * width + column]; }
  float at(int row, int column) const { return values[row * width + column]; }
  std::span<const float> row(int index) const;

  Matrix slice(int first, int rows) const;
  Matrix columns(int first, int columns) const;
  Matrix gathered(std::span<const int> rows) const;
  Matrix scaled(float factor) const;
  void append(const Matrix& more);

  HostTensor tensor() const;
  HostTensor vector() const;

  int count;
  int width;
  std::vector<float> values;
};

// Element by element. A second operand of one row applies to every row.
Matrix operator+(Matrix left, const Matrix& right);
Matrix operator*(Matrix left, const Matrix& right);

Matrix side_by_side(const Matrix& left, const Matrix& right);
// `weight` is [outputs, inputs].
Matrix product(const Matrix& input, const Matrix& weight);
// Without gain or bias.
Matrix normalized(Matrix input, float epsilon, bool centered);
Matrix activated(Matrix input, Activation activation);

// The root of the mean squared difference, over that of `expected`.
double relative_error(const Matrix& actual, const Matrix& expected);
double root_mean_square(const Matrix& matrix);

// first, first + 1 and so on.
std::vector<int> counting(int first, int count);

}  // namespace outrider::conformance
