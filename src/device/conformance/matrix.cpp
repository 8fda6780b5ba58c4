#include "device/conformance/matrix.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace outrider::conformance {
namespace {

double activate(double x, Activation activation) {
  const double slope = std::sqrt(2 / std::numbers::pi);
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kReluSquared) return std::max(x, 0.0) * x;
  if (activation == Activation::kSigmoid) return 1 / (1 + std::exp(-x));
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kGelu) return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  if (activation == Activation::kGeluTanh) return x / 2 * (1 + std::tanh(slope * (x + 0.044715 * x * x * x)));
  if (activation == Activation::kClampedSilu) return activate(std::min<double>(x, kSiluLimit), Activation::kSilu);
  if (activation != Activation::kClampedSwish) return x;
  const double clamped = std::min<double>(x, kSwishLimit);
  return clamped / (1 + std::exp(-kSwishSlope * clamped));
}

}  // namespace

Matrix::Matrix(int row_count, int row_width, float value)
    : count(row_count), width(row_width), values(static_cast<std::size_t>(count) * width, value) {}

std::span<const float> Matrix::row(int index) const {
  return std::span(values).subspan(static_cast<std::size_t>(index) * width, width);
}

Matrix Matrix::slice(int first, int rows) const { return gathered(counting(first, rows)); }

Matrix Matrix::columns(int first, int columns) const {
  Matrix part(count, columns);
  auto next = part.values.begin();
  for (int index = 0; index < count; ++index) next = std::ranges::copy(row(index).subspan(first, columns), next).out;
  return part;
}

Matrix Matrix::gathered(std::span<const int> rows) const {
  Matrix part(static_cast<int>(rows.size()), width);
  auto next = part.values.begin();
  for (const int index : rows) next = std::ranges::copy(row(index), next).out;
  return part;
}

Matrix Matrix::scaled(float factor) const { return *this * Matrix(1, 1, factor); }

void Matrix::append(const Matrix& more) {
  values.insert(values.end(), more.values.begin(), more.values.end());
  count += more.count;
}

HostTensor Matrix::tensor() const { return HostTensor::from_floats("matrix", {count, width}, values); }

HostTensor Matrix::vector() const { return HostTensor::from_floats("vector", {width}, values); }

Matrix operator+(Matrix left, const Matrix& right) {
  for (std::size_t i = 0; i < left.values.size(); ++i) left.values[i] += right.values[i % right.values.size()];
  return left;
}

Matrix operator*(Matrix left, const Matrix& right) {
  for (std::size_t i = 0; i < left.values.size(); ++i) left.values[i] *= right.values[i % right.values.size()];
  return left;
}

Matrix side_by_side(const Matrix& left, const Matrix& right) {
  Matrix both(left.count, left.width + right.width);
  for (int row = 0; row < both.count; ++row) {
    std::ranges::copy(right.row(row), std::ranges::copy(left.row(row), &both.at(row, 0)).out);
  }
  return both;
}

Matrix product(const Matrix& input, const Matrix& weight) {
  Matrix output(input.count, weight.count);
  for (int row = 0; row < input.count; ++row) {
    for (int column = 0; column < weight.count; ++column) {
      double sum = 0;
      for (int i = 0; i < input.width; ++i) sum += double{input.at(row, i)} * weight.at(column, i);
      output.at(row, column) = static_cast<float>(sum);
    }
  }
  return output;
}

Matrix normalized(Matrix input, float epsilon, bool centered) {
  for (int row = 0; row < input.count; ++row) {
    const std::span<const float> values = input.row(row);
    const double mean = centered ? std::accumulate(values.begin(), values.end(), 0.0) / input.width : 0;
    double variance = 0;
    for (const float value : values) variance += (value - mean) * (value - mean) / input.width;
    for (int i = 0; i < input.width; ++i) {
      input.at(row, i) = static_cast<float>((values[i] - mean) / std::sqrt(variance + epsilon));
    }
  }
  return input;
}

Matrix activated(Matrix input, Activation activation) {
  for (float& value : input.values) value = static_cast<float>(activate(value, activation));
  return input;
}

double relative_error(const Matrix& actual, const Matrix& expected) {
  return root_mean_square(actual + expected.scaled(-1)) / root_mean_square(expected);
}

double root_mean_square(const Matrix& matrix) {
  double squares = 0;
  for (const double value : matrix.values) squares += value * value;
  return std::sqrt(squares / static_cast<double>(matrix.values.size()));
}

std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace outrider::conformance
