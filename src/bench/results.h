#pragma once

#include <string>
#include <vector>

#include "outrider/json.h"

namespace outrider::bench {

// Both are zero for no values. `rank` is from 0 to 100, and falls between two values as in NumPy.
double mean(const std::vector<double>& values);
double percentile(std::vector<double> values, double rank);

// Does nothing for an empty path.
void write_result(const std::string& path, const Json& result);

}  // namespace outrider::bench
