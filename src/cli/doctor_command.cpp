#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>
#include <vector>

#include "base/error.h"
#include "base/host.h"
#include "base/host_files.h"
#include "base/listing.h"
#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/doctor/speed_report.h"
#include "cli/terminal.h"
#include "device/conformance/suite.h"
#include "device/cpu/kernel_choice.h"
#include "device/find_gpus.h"
#include "device/open_device.h"
#include "options/command_flags.h"
#include "outrider/engine.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kDoctorUsage = R"(doctor [OPTIONS]

Shows the CPU, the container's limits and the GPUs, and checks every operation of each device against a plain
reference. It ends with status 1 if a check fails, or a GPU cannot be used.

With --speed it takes one device, the first GPU if there is one, and also times its kernels and a whole model with
made-up weights. Each part runs in a process of its own, so that a fault or a hang does not end the report.)";

// Those that decide the kernels, as Linux names them.
constexpr std::string_view kFeatures[] = {"avx2",        "fma",         "f16c",     "avx_vnni", "avx512f",
                                          "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "asimd",
                                          "asimddp",     "i8mm",        "bf16"};
constexpr std::size_t kFailuresShown = 8;
// With the start, and a last part that is slow to end, that is within five minutes.
constexpr double kSpeedSeconds = 285;

void print_row(std::string_view label, const std::string& text) {
  fmt::print("{:<14}{}\n", label, printable(text));
  std::fflush(stdout);
}

std::string listed(const std::vector<std::string>& names) {
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

std::string cpu_field(std::string_view name) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (const std::size_t colon = line.find(": "); line.starts_with(name) && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "";
}

void print_host() {
  const std::string model = cpu_field("model name");
  print_row("CPU", model.empty() ? "unnamed" : model);
  const std::string flags = fmt::format(" {} {} ", cpu_field("flags"), cpu_field("Features"));
  std::vector<std::string> features;
  for (const std::string_view feature : kFeatures) {
    if (flags.find(fmt::format(" {} ", feature)) != std::string::npos) features.emplace_back(feature);
  }
  print_row("Features", listed(features));
  std::vector<std::string> sets;
  for (const cpu::KernelSet& set : cpu::supported_kernel_sets()) sets.emplace_back(set.name);
  print_row("Kernel sets", listed(sets));
  if (const std::optional<std::string>& refusal = cpu::amx_refusal()) print_row("", *refusal);
  for (const cpu::KernelSet& set : cpu::supported_kernel_sets()) {
    if (const std::optional<std::string> fault = cpu::check_kernels(set)) print_row("", *fault);
  }
  const std::optional<double> quota = read_cpu_quota("/");
  print_row("Cores", fmt::format("{} usable, with {}", usable_cores(),
                                 quota ? fmt::format("a container quota of {:g}", *quota) : "no container quota"));
  print_row("Memory nodes", fmt::to_string(std::max<std::size_t>(memory_nodes().size(), 1)));
  const HostMemory memory = host_memory();
  print_row("Memory", fmt::format("{} available, of a limit of {}", describe_bytes(memory.available),
                                  describe_bytes(memory.limit)));
}

void print_gpus(const cuda::GpuSurvey& survey) {
  const auto release = [](int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); };
  if (survey.driver_version > 0) {
    print_row("CUDA", fmt::format("the driver runs up to {}, and the module was built with {}",
                                  release(survey.driver_version), release(survey.runtime_version)));
  }
  if (survey.state != cuda::GpuSurvey::State::kFound) print_row("GPUs", "none: " + survey.problem);
  for (std::size_t index = 0; index < survey.gpus.size(); ++index) {
    print_row(fmt::format("GPU {}", index), describe(survey.gpus[index]));
    print_row("", "optional features: " + listed(survey.gpus[index].features));
  }
}

// Returns whether it passed.
bool print_check(const conformance::Check& check, Device& device) {
  fmt::print("  {:<32}", check.name);
  std::fflush(stdout);
  const Stopwatch stopwatch;
  const std::vector<std::string> failures = run_check(check, device, device);
  fmt::print("{:<7}{:5.1f} s\n", failures.empty() ? "ok" : "FAILED", stopwatch.seconds());
  for (std::size_t i = 0; i < std::min(failures.size(), kFailuresShown); ++i) fmt::print("    {}\n", failures[i]);
  if (failures.size() > kFailuresShown) fmt::print("    and {} more\n", failures.size() - kFailuresShown);
  return failures.empty();
}

// Returns whether the device opened, and passed every check.
bool examine(const std::string& name, std::span<const conformance::Check> checks,
             const std::function<std::unique_ptr<Device>()>& open) {
  try {
    const std::unique_ptr<Device> device = open();
    fmt::print("\n{}, with {} kernels:\n", name, device->kernels());
    const auto passed = std::ranges::count_if(checks, [&](const auto& check) { return print_check(check, *device); });
    fmt::print("{} passed {} of {} checks\n", name, passed, checks.size());
    return passed == std::ssize(checks);
  } catch (const Error& error) {
    fmt::print("\n{} cannot be used: {}\n", name, error.what());
    return false;
  }
}

struct SpeedFlags {
  std::string shape;
  double seconds = 0;
  std::string part;
};

struct Examination {
  std::string device;
  std::string filter;
  std::vector<conformance::Check> checks = conformance::all_checks();
  std::optional<SpeedFlags> speed;
};

void check_speed_flags(const SpeedFlags& speed, Refusals& refusals) {
  if (!speed.shape.empty() && bench::find_model_shape(speed.shape) == nullptr)
    refusals.add(fmt::format("--shape must be 8b, 135m or tiny, not '{}'", speed.shape));
  if (const auto parts = speed_part_names(); !speed.part.empty() && std::ranges::count(parts, speed.part) == 0)
    refusals.add(fmt::format("--part must be one of {}, not '{}'", listed(parts), speed.part));
}

// Empty if help was asked for.
std::optional<Examination> read_flags(std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  Examination wanted{flags.text({"device"}, "auto", "Check only the cpu, only cuda, or with auto, all that there is"),
                     flags.text({"filter"}, "", "Only the checks whose names begin so, such as 'attention'")};
  const int skipped = flags.count({"skip"}, 0, 0, "Leave out so many of the first checks");
  const bool times = flags.is_set("speed", "Also measure speed");
  const SpeedFlags speed{
      flags.text({"shape"}, "", "With --speed, the model: 8b (a GPU's default), 135m (the CPU's) or tiny"),
      flags.number({"time-limit"}, kSpeedSeconds, 0, "With --speed, the most seconds that it takes"),
      flags.text({"part"}, "", "With --speed, run only this part, in this process, and print lines of JSON")};
  if (flags.show_help(kDoctorUsage)) return std::nullopt;
  Refusals refusals = flags.refusals_with_rest();
  if (wanted.device != "auto" && wanted.device != "cpu" && wanted.device != "cuda")
    refusals.add(fmt::format("--device must be auto, cpu or cuda, not '{}'", wanted.device));
  std::erase_if(wanted.checks, [&](const conformance::Check& check) { return !check.name.starts_with(wanted.filter); });
  if (wanted.checks.empty()) {
    refusals.add(fmt::format("no check's name begins with '{}'; without --filter, all are listed", wanted.filter));
  } else if (skipped >= std::ssize(wanted.checks) || (skipped > 0 && times && speed.part.empty())) {
    refusals.add(fmt::format("--skip {} must leave a check, and with --speed needs --part", skipped));
  }
  if (times) {
    check_speed_flags(wanted.speed.emplace(speed), refusals);
  } else if (!speed.shape.empty() || speed.seconds != kSpeedSeconds || !speed.part.empty()) {
    refusals.add("--shape, --time-limit and --part need --speed");
  }
  check_usage(refusals);
  wanted.checks.erase(wanted.checks.begin(), wanted.checks.begin() + skipped);
  return wanted;
}

// All of the GPU's, unless the environment names one.
std::vector<std::string> sets_to_check(const cuda::Gpu& gpu) {
  const std::optional<std::string> named = environment("OUTRIDER_CUDA_KERNELS");
  return named ? std::vector{*named} : gpu.kernel_sets;
}

void require_usable_gpus(const Examination& wanted, const FoundGpus& found) {
  if (found.survey.gpus.empty() && (found.any() || wanted.device == "cuda")) fail("{}", found.survey.problem);
}

// These two return what did not pass.
std::vector<std::string> check_devices(const Examination& wanted, const FoundGpus& found) {
  DeviceOptions options{.threads = usable_cores()};
  std::vector<std::string> failed;
  if (wanted.device != "cuda" && !examine("CPU", wanted.checks, [&] { return open_device(options); })) {
    failed.emplace_back("the CPU");
  }
  std::fflush(stdout);
  require_usable_gpus(wanted, found);
  for (; options.local_rank < std::ssize(found.survey.gpus); ++options.local_rank) {
    const std::string name = fmt::format("GPU {}", options.local_rank);
    options.local_ranks = static_cast<int>(found.survey.gpus.size());
    for (const std::string& set : sets_to_check(found.survey.gpus[options.local_rank])) {
      options.kernels = set;
      if (!examine(name, wanted.checks, [&] { return found.module->open_gpu(options); }))
        failed.push_back(fmt::format("{} with {} kernels", name, set));
    }
  }
  return failed;
}

std::vector<std::string> measure_speed(const Examination& wanted, const FoundGpus& found) {
  require_usable_gpus(wanted, found);
  const auto& [shape, seconds, part] = *wanted.speed;
  const bool is_gpu = !found.survey.gpus.empty();
  const SpeedSettings settings{.device = is_gpu ? "cuda" : "cpu",
                               .shape = bench::find_model_shape(!shape.empty() ? shape
                                                                : is_gpu       ? "8b"
                                                                               : "135m"),
                               .filter = wanted.filter,
                               .checks = wanted.checks};
  if (part.empty())
    return report_speed(settings, is_gpu ? sets_to_check(found.survey.gpus.front()) : std::vector<std::string>(),
                        seconds);
  run_speed_part(part, settings);
  return {};
}

}  // namespace

void doctor(std::span<const std::string> arguments) {
  const std::optional<Examination> wanted = read_flags(arguments);
  if (!wanted) return;
  const bool describes_host = !wanted->speed || wanted->speed->part.empty();
  if (describes_host) {
    print_row("Outrider", version());
    print_host();
  }
  const FoundGpus found = wanted->device == "cpu" ? FoundGpus{} : find_gpus();
  if (describes_host && wanted->device != "cpu") print_gpus(found.survey);

  const std::vector<std::string> failed = wanted->speed ? measure_speed(*wanted, found) : check_devices(*wanted, found);
  std::fflush(stdout);
  if (!failed.empty()) fail("{} did not pass", list_first_few(failed));
}

}  // namespace outrider::cli
