#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <functional>
#include <type_traits>
#include <vector>

namespace emulator {

// A kernel with a copy of its arguments.
struct BoundKernel {
  const void* entry = nullptr;
  std::function<void()> run_thread;
  std::size_t parameter_bytes = 0;
  std::vector<const void*> words;  // The parts of the arguments that may be pointers.

  template <typename T>
  void add_parameter([[maybe_unused]] T argument) {
    static_assert(std::is_trivially_copyable_v<T>, "A kernel's arguments are copied as bytes");
    parameter_bytes = (parameter_bytes + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
// Clang cannot clear padding, whose stale bytes may look like a pointer.
#if __has_builtin(__builtin_clear_padding)
    if constexpr (alignof(T) >= alignof(void*) && !std::is_arithmetic_v<T>) {
      __builtin_clear_padding(&argument);
      const std::size_t first = words.size();
      words.resize(first + sizeof(T) / alignof(void*));
      std::memcpy(&words[first], &argument, sizeof(T));
    }
#endif
  }
};

template <typename... Parameters>
BoundKernel bind(void (*kernel)(Parameters...), std::type_identity_t<Parameters>... arguments) {
  BoundKernel bound{reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); }};
  (bound.add_parameter(arguments), ...);
  return bound;
}

cudaError_t launch(const cudaLaunchConfig_t& config, BoundKernel kernel);

}  // namespace emulator
