#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/epilogue.h"
#include "device/cpu/kernels/float8_matmul.h"
#include "device/cpu/kernels/float_matmul.h"
#include "device/cpu/kernels/gathered.h"
#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/recurrence.h"

namespace outrider::cpu::OUTRIDER_ISA {

template <typename Format>
constexpr FormatKernels format_kernels() {
  FormatKernels kernels = cache_kernels<Format>();
  if constexpr (Format::kScaledTo == 0) {
    kernels.to_input = to_input<Format>;
    kernels.multiply = multiply<Format, kTileVectors>;
    kernels.multiply_half = multiply<Format, kTileVectors / 2>;
    kernels.run_at_peak = run_at_peak<Format>;
  }
  return kernels;
}

constexpr CodeKernels kFloat8Kernels{.input_bytes = Float8Kernel::input_bytes,
                                     .to_input = Float8Kernel::to_input,
                                     .multiply = Float8Kernel::multiply,
                                     .pack = Float8Kernel::pack,
                                     .dequantize = Float8Kernel::dequantize,
                                     .run_at_peak = run_at_peak<Float32>};

extern const FloatKernels kFloatKernels{.panel_width = kPanelWidth,
                                        .tile_rows = kTileRows,
                                        .float32 = format_kernels<Float32>(),
                                        .bfloat16 = format_kernels<BFloat16>(),
                                        .float16 = format_kernels<Float16>(),
                                        .float8_e4m3 = format_kernels<Float8<3>>(),
                                        .float8_e5m2 = format_kernels<Float8<2>>(),
                                        .scaled_float8 = kFloat8Kernels,
                                        .finish = finish,
                                        .merge = merge,
                                        .normalize = normalize,
                                        .activate = activate,
                                        .multiply_row = multiply_row,
                                        .rotate = rotate,
                                        .convolve = convolve,
                                        .scan_head = scan_head,
                                        .pair_products = pair_products,
                                        .score_gathered = score_gathered,
                                        .attend_gathered = attend_gathered,
                                        .largest_magnitude = largest_magnitude,
                                        .maximum = maximum,
                                        .find = find,
                                        .exponentiate = exponentiate,
                                        .read_at_peak = read_at_peak};

}  // namespace outrider::cpu::OUTRIDER_ISA
