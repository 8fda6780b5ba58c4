#include "device/cpu/kernels/kernels.h"

#include "device/cpu/kernels/attention.h"
#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/matmul.h"

namespace outrider::cpu::OUTRIDER_ISA {

template <typename Format>
constexpr FormatKernels kFormatKernels{.group = Format::kGroup,
                                       .stored_size = sizeof(typename Format::Stored),
                                       .input_size = sizeof(typename Format::Input),
                                       .to_input = to_input<Format>,
                                       .to_stored = to_stored<Format>,
                                       .multiply = multiply<Format>,
                                       .attend = attend<Format>};

const Kernels kKernels{.panel_width = kPanelWidth,
                       .tile_rows = kTileRows,
                       .formats = {kFormatKernels<Float32>, kFormatKernels<BFloat16>, kFormatKernels<Float16>},
                       .normalize = normalize,
                       .activate = activate,
                       .rotate = rotate,
                       .all_within = all_within,
                       .maximum = maximum,
                       .find = find,
                       .exponentiate = exponentiate};

}  // namespace outrider::cpu::OUTRIDER_ISA
