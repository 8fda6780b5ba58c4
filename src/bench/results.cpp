#include "bench/results.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"

namespace outrider::bench {

double mean(const std::vector<double>& values) {
  return values.empty() ? 0 : std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double percentile(std::vector<double> values, double rank) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  const double place = rank / 100 * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

double step_bytes(const EngineInfo& info, int streams, double context) {
  const auto all_states = static_cast<double>(info.recurrent_bytes);
  const double token = (static_cast<double>(info.cache_bytes) - all_states) / info.cache_blocks / info.block_size;
  const double state = all_states / std::max(info.recurrent_states, 1);
  return static_cast<double>(info.step_weight_bytes) + streams * (token * context + 2 * state);
}

void write_result(const std::string& path, const Json& result) {
  if (path.empty()) return;
  std::ofstream file(path);
  if (!(file << result.dump(2, ' ', false, Json::error_handler_t::replace) << std::endl))
    fail("cannot write {}; choose another place", path);
}

}  // namespace outrider::bench
