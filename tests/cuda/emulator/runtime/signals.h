#pragma once

namespace emulator {

// From now on, a kernel's segmentation fault is a fault of its GPU. Host code that touches device memory still
// crashes, but is told why.
void catch_bad_accesses();

}  // namespace emulator
