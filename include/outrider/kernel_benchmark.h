#pragma once

#include <functional>
#include <string>

#include "outrider/options.h"

namespace outrider {

// One kernel at one size. Its share of a limit is the time that the limit alone would need, over the time it took.
struct KernelTiming {
  std::string kernel;
  std::string format;
  int rows = 0;
  double seconds = 0;
  double bytes_per_second = 0;
  double operations_per_second = 0;
  double bandwidth_limit = 0;  // Both measured just before, in the same units.
  double arithmetic_limit = 0;
};

// Times the hot kernels on made-up data at the shapes of a 2B model, reporting each as it finishes. Only the options'
// threads matter. A `filter` selects the kernels whose "name format" contains it. Returns the kernel set's name.
std::string benchmark_kernels(const EngineOptions& options, const std::string& filter,
                              const std::function<void(const KernelTiming&)>& report);

}  // namespace outrider
