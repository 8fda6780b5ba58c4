#include "cli/doctor/speed_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <sstream>

#include "base/stopwatch.h"
#include "cli/doctor/child_process.h"
#include "cli/doctor/temporary_folder.h"
#include "cli/terminal.h"

namespace outrider::cli {
namespace {

using bench::Figure;
using Figures = std::vector<Figure>;
using Variables = std::map<std::string, std::string>;

// The shares of the time limit after which a part is taken to hang. Together they are well over 1, as few will.
constexpr double kChecksShare = 0.15;
constexpr double kKernelsShare = 0.15;
constexpr double kMainModelShare = 0.35;
constexpr double kModelShare = 0.2;
constexpr int kTileShapes = 3;

const Figure* find_figure(const Figures& figures, std::string_view name, int rows) {
  const auto found = std::ranges::find_if(figures, [&](const Figure& figure) {
    return figure.name == name && figure.rows == rows && figure.failure.empty();
  });
  return found == figures.end() ? nullptr : &*found;
}

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

void print_timing(const Figure& figure) {
  std::string line = fmt::format("  {:<24}{:>6} rows{:>11.3f} ms", figure.name, figure.rows, 1e3 * figure.seconds);
  if (figure.operations == 0) line += fmt::format("{:>9.0f} tokens/s", figure.rows / figure.seconds);
  if (figure.bandwidth > 0)
    line += fmt::format("{:>6} of {:.4g} GB/s", percent(figure.bandwidth_share()), figure.bandwidth / 1e9);
  if (figure.arithmetic > 0)
    line += fmt::format("{:>6} of {:.4g} Top/s", percent(figure.arithmetic_share()), figure.arithmetic / 1e12);
  fmt::print("{}\n", line);
}

class SpeedReport {
 public:
  SpeedReport(const SpeedSettings& settings, double seconds) : settings_(settings), seconds_(seconds) {}

  // Names the check in which a process ends, and goes on from the next in another.
  void check(const std::string& name, const Variables& variables) {
    fmt::print("\nConformance and invariance of {}\n", name);
    const std::size_t total = settings_.checks.size();
    const double end = clock_.seconds() + kChecksShare * seconds_;
    std::size_t done = 0, passed = 0;
    std::string kernels = "no";
    while (done < total) {
      const auto [figures, failure] = run("checks", variables, end - clock_.seconds(), done);
      for (std::size_t i = 1; i < figures.size(); ++i, ++done) {
        passed += figures[i].failure.empty() ? 1 : 0;
        if (!figures[i].failure.empty()) print_failure(figures[i].name, figures[i].failure);
      }
      if (figures.empty()) {
        print_failure(fmt::format("the last {} checks", total - done), failure);
        break;
      }
      kernels = figures.front().name;
      if (done < total) print_failure(settings_.checks[done++].name, failure);
    }
    fmt::print("  passed {} of {} checks, with {} kernels\n", passed, total, kernels);
    if (passed < total) failed_.push_back(name);
  }

  // Prints the part's log and timings.
  Figures measure(const std::string& title, const std::string& part, double share, const Variables& variables = {}) {
    Figures figures = measure_quietly(title, part, share, variables);
    for (const Figure& figure : figures) {
      if (figure.failure.empty() && figure.seconds > 0 && figure.rows > 0) print_timing(figure);
    }
    return figures;
  }

  // Prints the speed of each product under a variable, and returns the geometric mean. That is zero unless all ran, and
  // gave the usual bits.
  double compare_products(const Figures& usual, const std::string& variable, const std::string& value) {
    const std::string setting = fmt::format("{}={}", variable, value);
    const Figures figures = measure_quietly("Products with " + setting, "products", kKernelsShare, {{variable, value}});
    std::map<std::string, std::string> lines;
    double logarithms = 0;
    std::size_t equal = 0;
    for (const Figure& figure : figures) {
      const Figure* before = find_figure(usual, figure.name, figure.rows);
      if (before == nullptr) continue;
      lines[figure.name] += fmt::format("{:>6}: {:>4}", figure.rows, percent(before->seconds / figure.seconds));
      logarithms += std::log(before->seconds / figure.seconds);
      if (figure.digest == before->digest) {
        ++equal;
      } else {
        note_failure(fmt::format("{} of {} rows with {}", figure.name, figure.rows, setting), "its bits differ");
      }
    }
    if (!lines.empty()) fmt::print("  By rows, as shares of the usual speed:\n");
    for (const auto& [name, line] : lines) fmt::print("  {:<16}{}\n", name, line);
    if (equal < usual.size()) return 0;
    fmt::print("  The bits are the same\n");
    return std::exp(logarithms / static_cast<double>(equal));
  }

  void compare_replies(const std::string& title, const Figure* alone, const Figure* other) {
    if (alone == nullptr || other == nullptr) return print_result(title, "");
    print_result(title, alone->digest == other->digest ? "the same bits" : "OTHER BITS");
    if (alone->digest != other->digest) failed_.emplace_back("the comparison of replies");
  }

  static void print_result(std::string_view title, std::string_view result, std::string_view target = "") {
    fmt::print("  {:<36}{}{}\n", title, result.empty() ? "not measured" : result,
               target.empty() ? "" : fmt::format(" (an H100's target is {})", target));
  }

  double seconds_used() const { return clock_.seconds(); }
  const std::vector<std::string>& failed() const { return failed_; }

 private:
  struct Findings {
    Figures figures;
    std::string failure;
  };

  Findings run(const std::string& part, Variables variables, double seconds, std::size_t skipped_checks = 0) {
    seconds = std::min(seconds, seconds_ - clock_.seconds());
    if (seconds <= 0) return {.failure = "no time was left; raise --time-limit"};
    std::fflush(stdout);
    variables["TMPDIR"] = folder_.path();  // A child that is killed cannot clean up.
    const ChildOutcome outcome = run_child(
        {"doctor", "--speed", "--part", part, "--device", settings_.device, "--shape",
         std::string(settings_.shape->name), "--filter", settings_.filter, "--skip", fmt::to_string(skipped_checks)},
        variables, seconds, signals_);
    Findings findings{.failure = outcome.failure};
    std::istringstream lines(outcome.output);
    for (std::string line; std::getline(lines, line);) {
      if (std::optional<Figure> figure = read_figure(line)) {
        findings.figures.push_back(std::move(*figure));
      } else {
        fmt::print("  | {}\n", printable(line));
      }
    }
    return findings;
  }

  Figures measure_quietly(const std::string& title, const std::string& part, double share, const Variables& variables) {
    fmt::print("\n{}\n", title);
    Findings findings = run(part, variables, share * seconds_);
    for (const Figure& figure : findings.figures) {
      if (!figure.failure.empty()) note_failure(fmt::format("{} of {} rows", figure.name, figure.rows), figure.failure);
    }
    if (!findings.failure.empty()) note_failure(fmt::format("the part '{}'", part), findings.failure);
    return std::move(findings.figures);
  }

  static void print_failure(std::string_view what, const std::string& why) {
    fmt::print("  FAILED: {}: {}\n", what, printable(why));
  }

  void note_failure(const std::string& what, const std::string& why) {
    print_failure(what, why);
    if (std::ranges::find(failed_, what) == failed_.end()) failed_.push_back(what);
  }

  const SpeedSettings& settings_;
  const double seconds_;
  const Stopwatch clock_;
  const SignalCatcher signals_{SIGINT, SIGTERM};
  const TemporaryFolder folder_;
  std::vector<std::string> failed_;
};

// Returns the fastest choice of tiles, or nothing if none gave the usual bits.
std::string try_tiles(SpeedReport& report, const Figures& products) {
  std::string fastest;
  double best = 0;
  for (int tiles = 0; tiles < kTileShapes; ++tiles) {
    const double speed = report.compare_products(products, "OUTRIDER_CUDA_TILES", fmt::to_string(tiles));
    if (speed > best) fastest = fmt::format("OUTRIDER_CUDA_TILES={}, at {} of the usual speed", tiles, percent(speed));
    best = std::max(best, speed);
  }
  return fastest;
}

std::string bandwidth_of_one_stream(const Figures& figures) {
  const Figure* step = find_figure(figures, kStepFigure, 1);
  return step != nullptr ? percent(step->bandwidth_share()) + " of bandwidth" : "";
}

std::string step_over_plain(const Figures& figures, const Figures& plain) {
  const Figure* step = find_figure(figures, kStepFigure, 1);
  const Figure* base = find_figure(plain, kStepFigure, 1);
  return step != nullptr && base != nullptr ? fmt::format("{:.2f} plain steps", step->seconds / base->seconds) : "";
}

// Times a part again, with a launch for each pass. Returns how its usual step compares.
std::string try_passes_apart(SpeedReport& report, const std::string& title, const std::string& part,
                             const Figures& joined) {
  const Figure* usual = find_figure(joined, kStepFigure, 1);
  if (usual == nullptr) return "";
  const Figures apart = report.measure(title + " and OUTRIDER_CUDA_JOIN_GRAPHS=0", part, kModelShare,
                                       {{"OUTRIDER_CUDA_JOIN_GRAPHS", "0"}});
  const Figure* other = find_figure(apart, kStepFigure, 1);
  if (other == nullptr) return "";
  return fmt::format("{:.3f} ms, and {:.3f} ms with its passes apart", 1e3 * usual->seconds, 1e3 * other->seconds);
}

}  // namespace

std::vector<std::string> report_speed(const SpeedSettings& settings, const std::vector<std::string>& kernel_sets,
                                      double seconds) {
  SpeedReport report(settings, seconds);
  const bool is_gpu = !kernel_sets.empty();
  if (!is_gpu) report.check("the CPU", {});
  for (const std::string& set : kernel_sets)
    report.check(fmt::format("the {} kernels", set), {{"OUTRIDER_CUDA_KERNELS", set}});

  // What tells most goes first, in case time runs out.
  const Figures plain = report.measure("The model in bfloat16", "bfloat16", kMainModelShare);
  const Figures products = report.measure("The products of gated MLPs", "products", kKernelsShare);
  report.measure(fmt::format("Attention at {} tokens", settings.shape->long_context), "attention", kKernelsShare);
  const Figures fp8 = report.measure("The model in FP8", "fp8", kModelShare);
  // These two sets differ only for FP8, and both come before any other.
  if (kernel_sets.size() > 1 && std::ranges::count(kernel_sets, "mma-fp8") > 0) {
    report.measure(fmt::format("The model in FP8, with the {} kernels", kernel_sets[1]), "fp8", kModelShare,
                   {{"OUTRIDER_CUDA_KERNELS", kernel_sets[1]}});
  }
  const Figures int4 = report.measure("The model in int4", "int4", kModelShare);
  const Figures eagle = report.measure("The model with 3 EAGLE drafts", "eagle", kModelShare);
  const Figures adapter = report.measure("The model with an adapter", "adapter", kModelShare);
  // The shortest step shows the cost of launches best, and drafts make the most passes.
  const std::string int4_launches = is_gpu ? try_passes_apart(report, "The model in int4", "int4", int4) : "";
  const std::string eagle_launches =
      is_gpu ? try_passes_apart(report, "The model with 3 EAGLE drafts", "eagle", eagle) : "";
  std::string tiles;
  if (is_gpu && !products.empty()) {
    report.compare_products(products, "OUTRIDER_CUBLASLT_LIBRARY", "none");
    tiles = try_tiles(report, products);
  }

  fmt::print("\nSummary for {}, with made-up weights, after {:.0f} s\n", settings.shape->description,
             report.seconds_used());
  const auto print = [&](std::string_view title, const std::string& result, std::string_view target) {
    SpeedReport::print_result(title, result, is_gpu && settings.shape->name == "8b" ? target : "");
  };
  print("One stream in bfloat16", bandwidth_of_one_stream(plain), "80%");
  print("One stream in FP8", bandwidth_of_one_stream(fp8), "75%");
  print("One stream in int4", bandwidth_of_one_stream(int4), "65%");
  print("A step with 3 EAGLE drafts", step_over_plain(eagle, plain), "1.25");
  print("A step with an adapter", step_over_plain(adapter, plain), "1.15");
  const Figure* launch = find_figure(plain, kLaunchFigure, 0);
  print("Launch to first token", launch != nullptr ? fmt::format("{:.1f} s", launch->seconds) : "", "10 s");
  const Figure* alone = find_figure(plain, kReplyFigure, 1);
  const int streams = settings.shape->streams.front();
  report.compare_replies("A reply alone and among others", alone, find_figure(plain, kReplyFigure, streams));
  report.compare_replies("A reply plain and with drafts", alone, find_figure(eagle, kReplyFigure, streams));
  if (is_gpu) {
    print("A step as one graph, in int4", int4_launches, "");
    print("A step as one graph, with drafts", eagle_launches, "");
    print("The fastest tiles", tiles, "");
  }
  return report.failed();
}

}  // namespace outrider::cli
