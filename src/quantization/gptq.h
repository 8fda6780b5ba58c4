#pragma once

#include <cstdint>
#include <vector>

#include "base/host_tensor.h"
#include "device/thread_pool.h"
#include "quantization/hessian.h"

namespace outrider::quantization {

// A weight is its group's scale times (code - 2^(bits - 1)).
struct RoundedMatrix {
  int bits = 0;
  int group = 0;
  std::vector<std::uint8_t> codes;  // Row after row, like the scales.
  std::vector<float> scales;        // Exact in both float16 and bfloat16.
};

// GPTQ (Frantar et al., 2022): inputs are rounded one by one, the most active first, and those still to come make up
// for each one's error as far as they are correlated with it. Without a `hessian`, all count alike and each is rounded
// to nearest. `group` must divide the inputs and Hessian::kBlockInputs. Throws Error for a weight that is not finite.
RoundedMatrix round_matrix(const HostTensor& matrix, const Hessian* hessian, int bits, int group, ThreadPool& pool);

}  // namespace outrider::quantization
