#pragma once

#include <emulator/hooks.h>

#include <cstddef>

// Takes the place of the device's header of this name, as g++ has no `extern __shared__`.
namespace outrider::cuda {

inline std::byte* shared_memory() { return static_cast<std::byte*>(emulator::dynamic_shared_memory()); }

}  // namespace outrider::cuda
