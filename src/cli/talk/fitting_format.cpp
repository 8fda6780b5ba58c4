#include "cli/talk/fitting_format.h"

#include <optional>

#include "base/host.h"
#include "base/log.h"
#include "cli/terminal.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/memory_advice.h"
#include "outrider/engine.h"

namespace outrider::cli {
namespace {

struct Plan {
  std::string quantization;
  EngineInfo info;
};

std::optional<Plan> try_plan(EngineOptions options, const std::string& quantization) {
  options.quantization = quantization;
  try {
    return Plan{quantization, Engine(options, Engine::PlanOnly{}).info()};
  } catch (const DoesNotFit&) {
    return std::nullopt;
  } catch (const Error&) {
    if (quantization.empty()) throw;
    return std::nullopt;  // The checkpoint is quantized already.
  }
}

std::optional<Plan> best_plan(const EngineOptions& options) {
  std::optional<Plan> best;
  for (const char* quantization : {"", "int8", "int4"}) {
    std::optional<Plan> plan = try_plan(options, quantization);
    if (plan && (!best || plan->info.max_model_len > best->info.max_model_len)) best = std::move(plan);
    if (best && best->info.max_model_len >= kUsefulContext) break;
  }
  return best;
}

}  // namespace

void choose_fitting_format(Configuration& config) {
  EngineOptions& options = config.engine;
  // Ranks serve one engine, and cannot plan several.
  const parallel::Layout layout = layout_of(options);
  if (!options.quantization.empty() || layout.ranks() * layout.replicas > 1) return;
  log::set_level("error");  // The start that follows says it all again.
  const std::optional<Plan> plan = best_plan(options);
  log::set_level(config.log_level);
  if (!plan) return;
  options.quantization = plan->quantization;
  print_note(
      fmt::format("The weights take {} in {}{}. --quantization chooses otherwise.",
                  describe_bytes(plan->info.weight_bytes), plan->info.dtype,
                  plan->quantization.empty() ? "" : ", at some cost in quality, as memory is too short for better"));
}

}  // namespace outrider::cli
