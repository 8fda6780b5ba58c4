#include "bench/proposer_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/parse_json.h"

namespace outrider::bench {
namespace {

// Paired runs differ by about this much by chance.
constexpr double kLeastSpeedup = 1.02;

bool is_compared(const Trial& trial) { return trial.plain.replies > 0; }

// As in vLLM, the share of all drafts whose token at that position was accepted.
std::vector<double> acceptance_by_position(const Trial& trial) {
  std::vector<double> shares;
  for (const std::int64_t accepted : trial.accepted_by_position) {
    if (accepted > 0) shares.push_back(static_cast<double>(accepted) / static_cast<double>(trial.drafts));
  }
  return shares;
}

bool has_speedup(const Candidate& candidate) { return candidate.trial && is_compared(*candidate.trial); }

// Null unless one was measured to pay.
const Candidate* choose_best(std::span<const Candidate> candidates) {
  const auto merit = [](const Candidate& candidate) {
    const std::optional<Trial>& trial = candidate.trial;
    if (!has_speedup(candidate) || trial->different_replies > 0 || trial->accepted_tokens == 0) return 0.0;
    return trial->speedup() >= kLeastSpeedup ? trial->speedup() : 0.0;
  };
  const auto best = std::ranges::max_element(candidates, {}, merit);
  return best != candidates.end() && merit(*best) > 0 ? &*best : nullptr;
}

std::string shell_flags(const Candidate& candidate) {
  std::string quoted;
  for (const char letter : candidate.config) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return fmt::format("--speculative-config '{}'", quoted);
}

void print_row(std::string_view name, std::size_t width, const Trial& trial) {
  constexpr std::size_t kShownPositions = 6;
  const auto times = [&](double speedup) { return speedup > 0 ? fmt::format("{:.2f}x", speedup) : "-"; };
  const std::vector<double> shares = acceptance_by_position(trial);
  std::string positions = shares.empty() ? "   -" : "";
  for (std::size_t i = 0; i < std::min(shares.size(), kShownPositions); ++i)
    positions += fmt::format(" {:2.0f}%", 100 * shares[i]);
  fmt::print("{:<{}}{:>13.2f}{:>10.1f}{:>10}{:>10} {}\n", name, width, trial.tokens_per_step(),
             trial.tokens_per_second(), times(trial.speedup()), times(trial.decoding_speedup()), positions);
}

void print_table(std::span<const Candidate> candidates) {
  constexpr std::string_view kHeading = "Proposer";
  std::size_t width = kHeading.size();
  for (const Candidate& candidate : candidates) width = std::max(width, candidate.name.size());
  fmt::print("{:<{}}  Tokens/step  Tokens/s  Speed-up  Decoding  Accepted by position\n", kHeading, width);
  for (const Candidate& candidate : candidates) {
    if (candidate.trial) {
      print_row(candidate.name, width, *candidate.trial);
    } else {
      fmt::print("{:<{}}  failed: {}\n", candidate.name, width, candidate.error);
    }
  }
}

void print_differences(std::span<const Candidate> candidates) {
  bool differed = false;
  for (const auto& [name, config, trial, error] : candidates) {
    if (!trial || trial->different_replies == 0) continue;
    differed = true;
    fmt::print("{} is ruled out: {} of its {} replies differ from plain decoding's.\n", name, trial->different_replies,
               trial->plain.replies);
  }
  if (!differed) fmt::print("Every reply is identical to plain decoding's.\n");
}

// It covers only those that ran and gave the right replies.
void print_verdict(std::span<const Candidate> candidates) {
  const auto judged = std::ranges::count_if(candidates, [](const Candidate& candidate) {
    return candidate.trial && candidate.trial->different_replies == 0;
  });
  const bool is_of_all = judged == std::ssize(candidates);
  if (const Candidate* best = choose_best(candidates)) {
    fmt::print("The fastest{}:\n  {}\n", is_of_all ? "" : " of the rest", shell_flags(*best));
  } else if (judged > 0) {
    fmt::print("None of {} pays on these prompts at this concurrency.\n", is_of_all ? "these" : "the rest");
  }
}

// Rates of separate runs do not even rank the proposers, as the machine's speed wanders.
void print_without_verdict(std::span<const Candidate> candidates) {
  fmt::print(
      "Plain decoding was not run, so no gain was measured and no reply compared; leave out --no-plain for that.\n"
      "What was tried:\n");
  for (const Candidate& candidate : candidates) {
    if (candidate.trial) fmt::print("  {}\n", shell_flags(candidate));
  }
}

Json describe(const Trial& trial) {
  Json figures{{"method", trial.method},
               {"num_prompts", trial.drafted.replies},
               {"output_tokens", trial.drafted.tokens},
               {"seconds", trial.drafted.seconds},
               {"tokens_per_second", trial.tokens_per_second()},
               {"tokens_per_step", trial.tokens_per_step()},
               {"num_drafts", trial.drafts},
               {"num_draft_tokens", trial.draft_tokens},
               {"num_accepted_tokens", trial.accepted_tokens},
               {"acceptance_by_position", acceptance_by_position(trial)}};
  if (!is_compared(trial)) return figures;
  figures["plain_output_tokens"] = trial.plain.tokens;
  figures["plain_seconds"] = trial.plain.seconds;
  figures["speedup"] = trial.speedup();
  if (trial.decoding_speedup() > 0) figures["decoding_speedup"] = trial.decoding_speedup();
  figures["different_replies"] = trial.different_replies;
  return figures;
}

}  // namespace

void print_candidates(std::span<const Candidate> candidates) {
  print_table(candidates);
  if (std::ranges::none_of(candidates, [](const Candidate& candidate) { return candidate.trial.has_value(); })) return;
  fmt::print("\n");
  if (std::ranges::none_of(candidates, has_speedup)) return print_without_verdict(candidates);
  print_differences(candidates);
  print_verdict(candidates);
}

Json describe_candidates(std::span<const Candidate> candidates) {
  Json proposers = Json::array();
  for (const Candidate& candidate : candidates) {
    Json entry{{"proposer", candidate.name}, {"speculative_config", parse_json(candidate.config, candidate.name)}};
    entry.update(candidate.trial ? describe(*candidate.trial) : Json{{"error", candidate.error}});
    proposers.push_back(std::move(entry));
  }
  const Candidate* best = choose_best(candidates);
  return {{"version", 1},
          {"proposers", proposers},
          {"compared_with_plain", std::ranges::any_of(candidates, has_speedup)},
          {"best_flags", best != nullptr ? Json(shell_flags(*best)) : Json()}};
}

}  // namespace outrider::bench
