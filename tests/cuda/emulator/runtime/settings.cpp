#include "runtime/settings.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string_view>

namespace emulator {
namespace {

constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

[[noreturn]] void refuse(const char* name) {
  fmt::print(stderr, "CUDA emulator: {} cannot be '{}'; see tests/cuda/emulator/README.md\n", name, variable(name));
  std::abort();
}

std::optional<std::uint64_t> parse(std::string_view text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::uint64_t number(const char* name, std::uint64_t fallback, std::uint64_t most = kUnlimited) {
  if (variable(name).empty()) return fallback;
  const std::optional<std::uint64_t> value = parse(variable(name));
  if (!value || *value > most) refuse(name);
  return *value;
}

Profile read_profile(const char* name) {
  static constexpr std::array kNames = {"full",   "vgpu",   "failing",    "oom",          "no-driver", "old-driver",
                                        "no-gpu", "faulty", "faulty-mma", "faulty-wgmma", "integrated"};
  if (variable(name).empty()) return Profile::kFull;
  const auto found = std::find(kNames.begin(), kNames.end(), variable(name));
  if (found == kNames.end()) refuse(name);
  return static_cast<Profile>(found - kNames.begin());
}

CublasLt read_cublaslt(const char* name) {
  static constexpr std::array kNames = {"", "splits", "splits-at-first", "refuses"};
  const auto found = std::find(kNames.begin(), kNames.end(), variable(name));
  if (found == kNames.end()) refuse(name);
  return static_cast<CublasLt>(found - kNames.begin());
}

// The driver reads the list up to its first entry that names no GPU, and refuses a list that names one twice.
std::optional<int> count_visible(std::uint64_t installed) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return installed;
  std::bitset<kMostGpus> seen;
  for (std::string_view rest = list; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    const std::optional<std::uint64_t> index = parse(entry);
    if (!index || *index >= installed) break;
    if (seen[*index]) return std::nullopt;
    seen.set(*index);
  }
  return seen.count();
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.profile = read_profile("OUTRIDER_EMULATED_PROFILE");
  const std::uint64_t installed = number("OUTRIDER_EMULATED_GPUS", 1, kMostGpus);
  settings.visible_gpus = count_visible(settings.profile == Profile::kNoGpu ? 0 : installed);
  settings.capability = static_cast<int>(number("OUTRIDER_EMULATED_CAPABILITY", 80, 999));
  // So few that small tests take the paths of large models.
  settings.multiprocessors = static_cast<int>(number("OUTRIDER_EMULATED_MULTIPROCESSORS", 4, 999));
  settings.memory_bytes = number("OUTRIDER_EMULATED_MEMORY", 1 << 30);
  settings.first_memory_bytes = number("OUTRIDER_EMULATED_FIRST_MEMORY", settings.memory_bytes);
  settings.hang_path = variable("OUTRIDER_EMULATED_HANG");
  settings.seed = number("OUTRIDER_EMULATED_SEED", 0);
  settings.fault_after = number("OUTRIDER_EMULATED_FAULT_AFTER", kUnlimited);
  settings.nccl_fails_on = number("OUTRIDER_EMULATED_NCCL_FAILS_ON", kUnlimited);
  settings.busy_time =
      std::chrono::microseconds(number("OUTRIDER_EMULATED_BUSY_MICROSECONDS", 2'000'000, 1'000'000'000));
  settings.cublaslt = read_cublaslt("OUTRIDER_EMULATED_CUBLASLT");
  settings.report_path = variable("OUTRIDER_EMULATED_REPORT");
  return settings;
}

void Settings::hang_if_asked(std::string_view call, int gpu) const {
  if (std::string asked;
      hang_path.empty() || !std::getline(std::ifstream(hang_path), asked) || asked != fmt::format("{} {}", call, gpu))
    return;
  while (true) pause();
}

std::size_t Settings::most_shared_bytes() const {
  switch (capability) {
    case 70:
      return 96 << 10;
    case 75:
      return 64 << 10;
    case 80:
      return 163 << 10;
    case 90:
    case 100:
      return 227 << 10;
    default:
      return (capability < 70 ? 48 : 99) << 10;
  }
}

}  // namespace emulator
