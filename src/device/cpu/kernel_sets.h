#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu {

struct KernelSet {
  std::string_view name;
  const FloatKernels* floats;
  const IntegerKernels* integers;
  // For matrix instructions, whose rounding must keep a row's bits the same among any number of rows.
  bool is_checked_at_start = false;

  // Throws Error if there are none for such codes.
  const CodeKernels& codes(const BlockFormat& blocks) const;
};

// Those that this CPU can run, best first. The order follows from the CPU's model and never from timing, because each
// set rounds differently.
const std::vector<KernelSet>& supported_kernel_sets();
// Why those lack AMX's sets, on a CPU that has it.
const std::optional<std::string>& amx_refusal();

}  // namespace outrider::cpu

// Declares the tables that the kernels compiled for an instruction set export.
#define OUTRIDER_DECLARE_KERNELS(isa)          \
  namespace outrider::cpu::isa {               \
  extern const FloatKernels kFloatKernels;     \
  extern const IntegerKernels kIntegerKernels; \
  }

// AMX's tables are made from others, by code that only a CPU with AVX-512 may call.
#define OUTRIDER_DECLARE_AMX_KERNELS(isa)  \
  namespace outrider::cpu::isa {           \
  const FloatKernels& float_kernels();     \
  const IntegerKernels& integer_kernels(); \
  }
