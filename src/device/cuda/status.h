#pragma once

#include <cuda_runtime.h>

#include <string_view>

namespace outrider::cuda {

// Throws DeviceLost if the GPU has faulted, and otherwise Error. `doing` follows "while", as in "copying to the GPU".
void check(cudaError_t status, std::string_view doing);

// For a call after whose failure nothing is known of the GPU's work. Any error is DeviceLost.
void check_fatal(cudaError_t status, std::string_view doing);

// For a call that may fail without harm. Its error is forgotten, so that no other call reports it.
bool succeeded(cudaError_t status);

}  // namespace outrider::cuda
