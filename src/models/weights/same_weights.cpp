#include "models/weights/same_weights.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace outrider {
namespace {

constexpr std::int64_t kRowsCompared = 256;

auto split_of(const WeightSpec& spec) {
  const HeadShape heads = spec.split.heads.value_or(HeadShape{});
  return std::tuple(spec.split.kind, heads.heads, heads.kv_heads, spec.split.bands);
}

}  // namespace

bool hold_same_values(const HostTensor& a, const HostTensor& b) {
  if (a.shape != b.shape) return false;
  const std::int64_t samples = a.shape.size() == 1 ? 1 : std::min(kRowsCompared, a.shape[0]);
  const std::int64_t length = a.shape.size() == 1 ? a.shape[0] : 1;
  const auto close = [](float x, float y) { return std::abs(x - y) <= std::abs(x) / 128 + 1e-7F; };
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t row = sample * (a.shape[0] - 1) / std::max<std::int64_t>(samples - 1, 1);
    if (!std::ranges::equal(a.rows(row, length).to_floats(), b.rows(row, length).to_floats(), close)) return false;
  }
  return true;
}

bool are_interchangeable(const WeightSpec& a, const WeightSpec& b) {
  const auto same = [](const WeightSpec::Part& x, const WeightSpec::Part& y) {
    return x.bias.has_value() == y.bias.has_value() && hold_same_values(x.matrix, y.matrix) &&
           (!x.bias || hold_same_values(*x.bias, *y.bias));
  };
  return a.gated == b.gated && a.dtype == b.dtype && split_of(a) == split_of(b) &&
         std::ranges::equal(a.parts, b.parts, same);
}

}  // namespace outrider
