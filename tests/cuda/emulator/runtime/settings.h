#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace emulator {

enum class Profile {
  kFull,
  kVgpu,
  kFailing,
  kOom,
  kNoDriver,
  kOldDriver,
  kNoGpu,
  kFaulty,
  kFaultyMma,
  kFaultyWgmma,
  kIntegrated
};

enum class CublasLt { kExact, kSplits, kSplitsAtFirst, kRefuses };

inline constexpr int kMostGpus = 8;

struct Settings {
  // Aborts on a bad value, since a test that ran on another profile than it asked for would prove nothing.
  static Settings from_environment();

  // Managed memory, memory pools, peer access and NCCL.
  bool advertises_extras() const { return profile != Profile::kVgpu; }
  bool has_extras() const { return profile != Profile::kVgpu && profile != Profile::kFailing; }
  std::size_t most_shared_bytes() const;
  std::size_t memory_of(int gpu) const { return gpu == 0 ? first_memory_bytes : memory_bytes; }
  // Never returns if the file at `hang_path` names the call and the GPU.
  void hang_if_asked(std::string_view call, int gpu) const;

  Profile profile = Profile::kFull;
  CublasLt cublaslt = CublasLt::kExact;
  std::optional<int> visible_gpus;  // Empty if CUDA_VISIBLE_DEVICES is invalid.
  int capability = 0;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
  std::size_t first_memory_bytes = 0;
  std::uint64_t seed = 0;
  std::uint64_t fault_after = 0;
  std::uint64_t nccl_fails_on = 0;
  std::chrono::microseconds busy_time{};
  std::string report_path;
  std::string hang_path;
};

}  // namespace emulator
