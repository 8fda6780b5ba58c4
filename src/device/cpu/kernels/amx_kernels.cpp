// AMX's kernels replace a few of those in the AVX-512 sets that OUTRIDER_VECTOR_FLOATS and OUTRIDER_VECTOR_INTEGERS
// name.
#include "device/cpu/kernels/amx/attention.h"
#include "device/cpu/kernels/amx/float_matmul.h"
#include "device/cpu/kernels/amx/integer_matmul.h"
#include "device/cpu/kernels/kernels.h"

namespace outrider::cpu::OUTRIDER_VECTOR_FLOATS {
extern const FloatKernels kFloatKernels;
}
namespace outrider::cpu::OUTRIDER_VECTOR_INTEGERS {
extern const IntegerKernels kIntegerKernels;
}

namespace outrider::cpu::OUTRIDER_ISA {
namespace {

template <typename Code, typename Table>
auto& kernels_of(Table& table) {
  auto* entry = table.entries;
  while (entry->bits != Code::kBits || entry->level_bits != Code::kLevelBits || entry->is_superblock) ++entry;
  return entry->kernels;
}

// Vectors take the rows of one register tile in a single pass, with nothing stored in between.
template <typename Code>
void multiply_codes(const PanelProduct& product) {
  static_assert(kIntegerTileRows >= kStreamedRows, "tiles take consecutive panels");
  if (product.rows > kIntegerTileRows) return multiply_codes_in_tiles<Code>(product);
  kernels_of<Code>(OUTRIDER_VECTOR_INTEGERS::kIntegerKernels).multiply(product);
}

template <typename... Code>
IntegerKernels with_tiles_for() {
  IntegerKernels kernels = OUTRIDER_VECTOR_INTEGERS::kIntegerKernels;
  kernels.tile_rows = kAmxRows;
  ((kernels_of<Code>(kernels).multiply = multiply_codes<Code>), ...);
  ((kernels_of<Code>(kernels).run_at_peak = run_tiles_at_peak<1>), ...);
  return kernels;
}

}  // namespace

// Superblocks, and levels of 16 bits, have no sum of bytes as long as a step, and stay with vectors.
const IntegerKernels& integer_kernels() {
  static const IntegerKernels kKernels =
      with_tiles_for<Coding<8>, Coding<6>, Coding<5>, Coding<4>, Coding<2>, Coding<4, 5>, Coding<4, 8>>();
  return kKernels;
}

const FloatKernels& float_kernels() {
  static const FloatKernels kKernels = [] {
    FloatKernels kernels = OUTRIDER_VECTOR_FLOATS::kFloatKernels;
    kernels.tile_rows = kAmxRows;
    kernels.bfloat16.multiply = multiply_bfloat16_in_tiles;
    kernels.bfloat16.attend = attend_in_tiles;
    kernels.bfloat16.run_at_peak = run_tiles_at_peak<2>;
    return kernels;
  }();
  return kKernels;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
