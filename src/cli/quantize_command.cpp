#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/signals.h"
#include "options/command_flags.h"
#include "quantization/quantize.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kQuantizeUsage = R"(quantize MODEL --out FOLDER [OPTIONS]

Writes a 4-bit copy of a model in the compressed-tensors format, calibrated on
text that the model writes itself. It also takes the options of `outrider serve`
that say where the model is.)";

}  // namespace

void quantize(std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  quantization::Job job{
      .folder = flags.text({"out", "o"}, "", "A new or empty folder"),
      .calibration_tokens = flags.count({"calibration-tokens"}, 8192, 1, "How much text the model writes"),
      .bits = flags.count({"bits"}, 4, 4, "4, or for small models 5 or 6"),
      .sensitive_bits = flags.count({"sensitive-bits"}, 5, 4, "For the matrices that lose most at 4: 4, 5, 6 or 8")};
  if (flags.show_help(kQuantizeUsage)) return;
  Refusals refusals = flags.refusals();
  if (job.bits > 6) refusals.add("--bits must be 4, 5 or 6");
  if (job.sensitive_bits == 7 || job.sensitive_bits > 8) refusals.add("--sensitive-bits must be 4, 5, 6 or 8");
  job.model = read_model_flags(flags.rest(), refusals).engine;
  if (job.model.model.empty() || job.folder.empty())
    throw UsageError("a model and a folder are needed, as in `outrider quantize MODEL --out FOLDER`");
  if (!job.model.quantization.empty() && job.model.quantization != "int4")
    throw UsageError("quantize writes int4; `outrider serve` makes int8 and fp8 as it loads");
  exit_on_signals();
  quantization::quantize(job);
  log::info("Serve it with `outrider serve {} --quantization int4`, which also quantizes its embedding and head",
            job.folder.string());
}

}  // namespace outrider::cli
