#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// Takes the place of the device's header of this name, as g++ has no PTX. What the compiler decides there, the emulated
// capability decides here.
namespace outrider::cuda {

using emulator::has_wgmma;
using emulator::publish_to_wgmma;
using emulator::shared_address;

template <int Tiles>
void wgmma_float8(float (&sums)[Tiles][4], const unsigned (&a)[2][4], std::uint64_t b0, std::uint64_t b1,
                  EMULATOR_SITE) {
  emulator::multiply_in_warpgroup(Tiles, sums, a, b0, b1, site);
}

}  // namespace outrider::cuda
