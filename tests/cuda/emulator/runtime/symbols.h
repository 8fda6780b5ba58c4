#pragma once

#include <string>

namespace emulator {

std::string function_name(const void* entry);

// What __launch_bounds__ allows the kernel, or zero if it has none.
unsigned launch_bound(const void* entry);

}  // namespace emulator
