#include "cli/doctor/speed_parts.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "bench/kernel_benchmark.h"
#include "bench/step_benchmark.h"
#include "cli/doctor/temporary_folder.h"
#include "device/find_gpus.h"
#include "device/open_device.h"

namespace outrider::bench {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figure, name, rows, seconds, bytes, operations, bandwidth, arithmetic, digest,
                                   failure)
}

namespace outrider::cli {
namespace {

using bench::Figure;

constexpr int kDraftTokens = 3;
constexpr int kComparedTokens = 8;

void emit(const Figure& figure) {
  fmt::print("{}\n", nlohmann::json(figure).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  std::fflush(stdout);
}

void emit_as(std::string name, Figure figure) {
  figure.name = std::move(name);
  emit(figure);
}

DeviceOptions device_options(const SpeedSettings& settings) {
  return {.threads = usable_cores(), .kind = settings.device};
}

// Without the self-test, which would refuse a faulty kernel set.
std::unique_ptr<Device> open_unchecked(const SpeedSettings& settings) {
  DeviceOptions options = device_options(settings);
  if (settings.device == "cpu") return open_device(options);
  options.kernels = environment("OUTRIDER_CUDA_KERNELS").value_or("");
  return find_gpus().module->open_gpu(options);
}

void run_checks(const SpeedSettings& settings) {
  const std::unique_ptr<Device> device = open_unchecked(settings);
  emit({.name = device->kernels()});
  for (const conformance::Check& check : settings.checks) {
    const std::vector<std::string> failures = run_check(check, *device, *device);
    device->synchronize();  // After a fault this throws, and another process goes on from the next check.
    emit({.name = std::string(check.name), .failure = failures.empty() ? "" : failures.front()});
  }
}

void time_products(const SpeedSettings& settings) {
  const bench::ModelShape& shape = *settings.shape;
  const std::unique_ptr<Device> device = open_device(device_options(settings));
  bench::KernelBenchmark benchmark(*device, shape.layer, shape.pass_bytes, emit);
  for (const bench::NamedFormat& format : {bench::kBfloat16, bench::kFloat8Weights, bench::kInt4Weights})
    benchmark.matmul(format, shape.product_rows);
}

void time_attention(const SpeedSettings& settings) {
  const bench::ModelShape& shape = *settings.shape;
  const std::unique_ptr<Device> device = open_device(device_options(settings));
  bench::KernelBenchmark benchmark(*device, shape.layer, shape.pass_bytes, emit);
  for (const bench::NamedFormat& format : {bench::kBfloat16, bench::kFloat8Cache})
    benchmark.attention(format, shape.long_context, {1, 1 + kDraftTokens, shape.product_rows.back()});
}

EngineOptions made_up_model(const SpeedSettings& settings, const TemporaryFolder& folder) {
  EngineOptions options{.model = folder.path() / "model",
                        .load_format = "dummy",
                        .packed_cache_size = 0,
                        .enable_prefix_caching = false,
                        .speculation = {.method = "none"},
                        .device = settings.device};
  bench::write_config(options.model, *settings.shape, settings.shape->layers);
  return options;
}

// Returns whether there is room for the case.
bool require_room(const bench::StepBenchmark& steps, int streams, int length) {
  if (steps.holds(streams, length)) return true;
  log::warning("the cache does not hold {} x {} tokens, so that case is left out", streams, length);
  return false;
}

void time_prompt(bench::StepBenchmark& steps, int length) {
  if (!require_room(steps, 1, length + 1)) return;
  steps.prompt(length);  // Kernels are loaded when they are first used.
  emit_as("prompt", steps.prompt(length));
}

void time_bfloat16(const SpeedSettings& settings) {
  const bench::ModelShape& shape = *settings.shape;
  const Stopwatch launch;
  const TemporaryFolder folder;
  bench::StepBenchmark steps(made_up_model(settings, folder));
  steps.prompt(shape.context);
  emit({.name = kLaunchFigure, .seconds = launch.seconds()});

  emit_as(kStepFigure, steps.decode(1, shape.context, shape.reply));
  for (const int streams : {1, shape.streams.front()})
    emit_as(kReplyFigure, steps.digest(streams, shape.context, kComparedTokens));
  for (const int streams : shape.streams) {
    if (require_room(steps, streams, shape.context + shape.reply))
      emit_as(kStepFigure, steps.decode(streams, shape.context, shape.reply));
  }
  if (require_room(steps, 1, shape.long_context + shape.reply))
    emit_as(fmt::format("step at {} tokens", shape.long_context), steps.decode(1, shape.long_context, shape.reply));
  for (const int length : shape.prompts) time_prompt(steps, length);
}

void time_quantized(const SpeedSettings& settings, const char* quantization) {
  const TemporaryFolder folder;
  EngineOptions options = made_up_model(settings, folder);
  options.quantization = quantization;
  const bench::ModelShape& shape = *settings.shape;
  bench::StepBenchmark steps(options);
  emit_as(kStepFigure, steps.decode(1, shape.context, shape.reply));
  time_prompt(steps, shape.prompts.at(shape.prompts.size() / 2));
}

void time_eagle(const SpeedSettings& settings) {
  const bench::ModelShape& shape = *settings.shape;
  const TemporaryFolder folder;
  EngineOptions options = made_up_model(settings, folder);
  options.speculation = {
      .method = "eagle", .model = folder.path() / "head", .num_speculative_tokens = kDraftTokens, .adaptive = false};
  bench::write_config(options.speculation.model, shape, 1);
  bench::StepBenchmark steps(options);
  const Figure step = steps.decode(1, shape.context, shape.reply);
  if (steps.engine().stats().draft_tokens == 0) fail("the EAGLE head drafted nothing");
  emit_as(kStepFigure, step);
  emit_as(kReplyFigure, steps.digest(shape.streams.front(), shape.context, kComparedTokens));
}

void time_adapter(const SpeedSettings& settings) {
  const bench::ModelShape& shape = *settings.shape;
  const TemporaryFolder folder;
  EngineOptions options = made_up_model(settings, folder);
  options.lora.enabled = true;
  const AdapterSource source{"adapter", folder.path() / "adapter"};
  bench::write_adapter(source.path, shape);
  bench::StepBenchmark steps(options);
  emit_as(kStepFigure, steps.decode(1, shape.context, shape.reply, steps.engine().open_adapter(source, true)));
}

struct SpeedPart {
  std::string_view name;
  void (*run)(const SpeedSettings& settings);
};

constexpr SpeedPart kSpeedParts[] = {{"checks", run_checks},
                                     {"products", time_products},
                                     {"attention", time_attention},
                                     {"bfloat16", time_bfloat16},
                                     {"fp8", [](const SpeedSettings& settings) { time_quantized(settings, "fp8"); }},
                                     {"int4", [](const SpeedSettings& settings) { time_quantized(settings, "int4"); }},
                                     {"eagle", time_eagle},
                                     {"adapter", time_adapter}};

}  // namespace

std::vector<std::string> speed_part_names() {
  std::vector<std::string> names;
  for (const SpeedPart& part : kSpeedParts) names.emplace_back(part.name);
  return names;
}

void run_speed_part(std::string_view name, const SpeedSettings& settings) {
  std::ranges::find(kSpeedParts, name, &SpeedPart::name)->run(settings);
}

std::optional<Figure> read_figure(const std::string& line) {
  const nlohmann::json json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  return json.is_object() ? std::optional(json.get<Figure>()) : std::nullopt;
}

}  // namespace outrider::cli
