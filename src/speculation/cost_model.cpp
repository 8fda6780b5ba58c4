#include "speculation/cost_model.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

// Where to start: a small server. Being wrong by a factor of ten costs a few steps.
constexpr std::array<double, 5> kTypical = {1 / 30e9, 1 / 300e9, 1 / 25e9, 1 / 150e9, 1.5};
// The rest are in natural logarithms.
constexpr std::array<double, 5> kDoubt = {0.5, 0.5, 0.3, 0.3, 0.4};
constexpr std::array<double, 5> kFurthest = {8, 8, 8, 8, 1.5};
constexpr double kMachineDoubt = 1;  // Shared by the four rates.
constexpr double kNoise = 0.08;
constexpr double kMachineDrift = 0.01;
constexpr double kDrift = 0.004;
constexpr double kOutlier = 2.5;  // In standard deviations. A step that lost its core says little about the next.

double rounded_maximum(double a, double b, double sharpness) {
  const double larger = std::max(a, b);
  return larger == 0 ? 0 : larger * std::pow(1 + std::pow(std::min(a, b) / larger, sharpness), 1 / sharpness);
}

}  // namespace

CostModel::CostModel(const PassSize& size) : size_(size) {
  for (int i = 0; i < kParameters; ++i) {
    logs_[i] = std::log(kTypical[i]);
    for (int j = 0; i != kCorner && j != kCorner; ++j) covariance_[i][j] = kMachineDoubt * kMachineDoubt;
    covariance_[i][i] += kDoubt[i] * kDoubt[i];
  }
}

double CostModel::predict(const Vector& logs, const Work& work) const {
  const double sharpness = 1 + std::exp(logs[kCorner]);
  const double bytes = size_.body_bytes(work.rows) + (work.logit_rows > 0 ? work.head_share * size_.head.bytes : 0);
  const double operations =
      work.rows * size_.body.operations_per_row + work.logit_rows * work.head_share * size_.head.operations_per_row;
  return rounded_maximum(bytes * std::exp(logs[kWeightByte]), operations * std::exp(logs[kWeightOperation]),
                         sharpness) +
         2 * work.sequences * size_.state_bytes * std::exp(logs[kWeightByte]) +
         rounded_maximum(work.cached_tokens * size_.cache_bytes_per_token * std::exp(logs[kCacheByte]),
                         work.pairs * size_.operations_per_pair * std::exp(logs[kCacheOperation]), sharpness);
}

// The machine's speed wanders as a whole, and more slowly in its parts.
void CostModel::let_drift() {
  for (int i = 0; i < kParameters; ++i) {
    for (int j = 0; i != kCorner && j != kCorner; ++j) covariance_[i][j] += kMachineDrift * kMachineDrift;
    if (covariance_[i][i] < kDoubt[i] * kDoubt[i]) covariance_[i][i] += kDrift * kDrift;
  }
}

void CostModel::observe(const Work& work, double seconds) {
  const double expected = predict(logs_, work);
  if (!(expected > 0 && seconds > 0)) return;
  let_drift();

  constexpr double kStep = 1e-4;
  Vector slopes;
  for (int i = 0; i < kParameters; ++i) {
    Vector moved = logs_;
    moved[i] += kStep;
    slopes[i] = std::log(predict(moved, work) / expected) / kStep;
  }
  Vector pull{};
  double variance = kNoise * kNoise;
  for (int i = 0; i < kParameters; ++i) {
    for (int j = 0; j < kParameters; ++j) pull[i] += covariance_[i][j] * slopes[j];
    variance += slopes[i] * pull[i];
  }
  const double bound = kOutlier * std::sqrt(variance);
  const double surprise = std::clamp(std::log(seconds / expected), -bound, bound);
  for (int i = 0; i < kParameters; ++i) {
    const double typical = std::log(kTypical[i]);
    logs_[i] = std::clamp(logs_[i] + pull[i] / variance * surprise, typical - kFurthest[i], typical + kFurthest[i]);
    for (int j = 0; j < kParameters; ++j) covariance_[i][j] -= pull[i] * pull[j] / variance;
  }
}

}  // namespace outrider
