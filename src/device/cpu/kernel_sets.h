#pragma once

#include <string_view>
#include <vector>

#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu {

struct KernelSet {
  std::string_view name;
  const FloatKernels* floats;
  const IntegerKernels* integers;

  // Throws Error if there are none for such codes.
  const CodeKernels& codes(const BlockFormat& blocks) const;
};

// Those that this CPU can run, best first. The order follows from the CPU's model and never from timing, because each
// set rounds differently.
const std::vector<KernelSet>& supported_kernel_sets();

}  // namespace outrider::cpu

// Declares the tables that the kernels compiled for an instruction set export.
#define OUTRIDER_DECLARE_KERNELS(isa)          \
  namespace outrider::cpu::isa {               \
  extern const FloatKernels kFloatKernels;     \
  extern const IntegerKernels kIntegerKernels; \
  }
