#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace outrider::media {
namespace {

constexpr int kFractionBits = 22;
constexpr int kHalf = 1 << (kFractionBits - 1);

double radius_of(Filter filter) { return filter == Filter::kLanczos ? 3 : filter == Filter::kBicubic ? 2 : 1; }

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double weight_at(Filter filter, double x) {
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  if (filter == Filter::kBilinear) return 1 - x;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

// The consecutive pixels that make up a new one.
struct Taps {
  int first = 0;
  std::vector<int> weights;
};

std::vector<Taps> taps_for(int from, int to, Filter filter) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);
  std::vector<Taps> all(to);
  std::vector<double> weights;
  for (int index = 0; Taps & taps : all) {
    const double center = (index++ + 0.5) * scale;
    const auto nearest = [&](double side) {
      return std::clamp(static_cast<int>(std::floor(center + side * radius_of(filter) * stretch + 0.5)), 0, from);
    };
    taps.first = nearest(-1);
    weights.clear();
    for (int pixel = taps.first; pixel < nearest(1); ++pixel)
      weights.push_back(weight_at(filter, std::abs(pixel - center + 0.5) / stretch));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      taps.weights.push_back(static_cast<int>(std::lround(std::ldexp(weight / total, kFractionBits))));
  }
  return all;
}

std::uint8_t to_byte(int sum) { return static_cast<std::uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

Bitmap with_width(const Bitmap& source, int width, Filter filter) {
  const std::vector<Taps> all = taps_for(source.size.width, width, filter);
  Bitmap result({width, source.size.height});
  std::uint8_t* next = result.bytes.data();
  for (int y = 0; y < source.size.height; ++y) {
    for (const auto& [first, weights] : all) {
      int sums[] = {kHalf, kHalf, kHalf};
      const std::uint8_t* pixel = source.at(first, y);
      for (const int weight : weights) {
        for (int& sum : sums) sum += weight * *pixel++;
      }
      for (const int sum : sums) *next++ = to_byte(sum);
    }
  }
  return result;
}

Bitmap with_height(const Bitmap& source, int height, Filter filter) {
  Bitmap result({source.size.width, height});
  std::vector<int> sums(source.row_bytes());
  for (int y = 0; const auto& [first, weights] : taps_for(source.size.height, height, filter)) {
    std::ranges::fill(sums, kHalf);
    for (int row = first; const int weight : weights) {
      std::transform(sums.begin(), sums.end(), source.at(0, row++), sums.begin(),
                     [weight](int sum, std::uint8_t byte) { return sum + weight * byte; });
    }
    std::ranges::transform(sums, result.at(0, y++), to_byte);
  }
  return result;
}

}  // namespace

Bitmap resized(Bitmap bitmap, Size size, Filter filter) {
  if (size.width != bitmap.size.width) bitmap = with_width(bitmap, size.width, filter);
  if (size.height != bitmap.size.height) bitmap = with_height(bitmap, size.height, filter);
  return bitmap;
}

}  // namespace outrider::media
