#pragma once

#include <string>
#include <vector>

#include "outrider/engine.h"
#include "outrider/json.h"

namespace outrider::bench {

// Both are zero for no values. `rank` is from 0 to 100, and falls between two values as in NumPy.
double mean(const std::vector<double>& values);
double percentile(std::vector<double> values, double rank);

// What a decoding step must move: its weights, and for each stream its cache, and its recurrent state in and out.
double step_bytes(const EngineInfo& info, int streams, double context);

// Does nothing for an empty path.
void write_result(const std::string& path, const Json& result);

}  // namespace outrider::bench
