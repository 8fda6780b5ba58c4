#pragma once

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <string>

namespace emulator {

// Thrown inside the runtime, and returned by its API as an error code.
struct Failure {
  cudaError_t code;
  std::string explanation;  // Given for the caller's mistakes, and printed. A real GPU would not say.
};

template <typename... Arguments>
[[noreturn]] void fail(cudaError_t code, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure{code, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

inline void print(const Failure& failure) {
  if (!failure.explanation.empty()) fmt::print(stderr, "CUDA emulator: {}\n", failure.explanation);
}

}  // namespace emulator
