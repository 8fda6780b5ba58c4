#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/indexed_matmul.h"
#include "device/cpu/kernels/int8_cache.h"
#include "device/cpu/kernels/integer_matmul.h"
#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/pack_codes.h"
#include "device/cpu/kernels/quantize.h"
#include "device/cpu/kernels/superblock_matmul.h"

namespace outrider::cpu::OUTRIDER_ISA {

template <typename Code>
constexpr CodeKernels group_kernels() {
  using Arithmetic = typename Code::Arithmetic;
  CodeKernels kernels{.input_bytes = quantized_input_bytes<Arithmetic>,
                      .to_input = quantize_inputs<Arithmetic>,
                      .multiply = multiply_codes<Code>,
                      .pack = pack_codes<Code>,
                      .dequantize = dequantize_output<Code>,
                      .run_at_peak = run_codes_at_peak<Arithmetic>};
  if constexpr (Code::kLevelBits == 0 && Code::kBits >= 4) kernels.quantize = quantize_weights<Code::kBits>;
  return kernels;
}

template <typename Code>
constexpr CodeKernels superblock_kernels() {
  return {.input_bytes = Superblock<Code>::input_bytes,
          .to_input = Superblock<Code>::to_input,
          .multiply = SuperblockKernel<Code>::multiply,
          .pack = Superblock<Code>::pack,
          .dequantize = Superblock<Code>::dequantize,
          .run_at_peak = run_codes_at_peak<typename Code::Arithmetic>};
}

template <int Bits, int LevelBits = 0>
constexpr IntegerKernels::Entry kInGroups{Bits, LevelBits, false, group_kernels<Coding<Bits, LevelBits>>()};
template <int Bits, int LevelBits = 0>
constexpr IntegerKernels::Entry kInSuperblocks{Bits, LevelBits, true, superblock_kernels<Coding<Bits, LevelBits>>()};
constexpr IntegerKernels::Entry kIndexed{4,
                                         ExpandedLevels::kWidth,
                                         true,
                                         {.input_bytes = ExpandedBlock::input_bytes,
                                          .to_input = ExpandedBlock::to_input,
                                          .multiply = IndexedKernel::multiply,
                                          .pack = IndexedKernel::pack,
                                          .dequantize = IndexedKernel::dequantize,
                                          .run_at_peak = run_codes_at_peak<ExpandedLevels::Arithmetic>}};

extern const IntegerKernels kIntegerKernels{
    kIntegerTileRows,
    cache_kernels<Int8>(),
    {kInGroups<4>, kInGroups<8>, kInGroups<5>, kInGroups<6>, kInGroups<2>, kInGroups<4, 5>, kInGroups<4, 8>,
     kInGroups<4, 16>, kInSuperblocks<2>, kInSuperblocks<3>, kInGroups<1, 2>, kIndexed}};

}  // namespace outrider::cpu::OUTRIDER_ISA
