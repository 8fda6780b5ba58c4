#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "base/parse_json.h"
#include "bench/benchmarks.h"
#include "bench/flags.h"
#include "bench/proposer_report.h"
#include "bench/proposer_trial.h"
#include "bench/results.h"
#include "options/option_index.h"
#include "outrider/option_table.h"
#include "prompts/prompt_file.h"

// Tries proposers on the user's own prompts.
namespace outrider::bench {
namespace {

constexpr std::string_view kUsage =
    "speculation MODEL --prompts FILE [OPTIONS]\n\nTries proposers on your prompts against plain decoding, and names "
    "the best. It also takes the options of `outrider serve`.";

TrialSettings read_settings(Flags& flags) {
  constexpr int kLeastPrompts = 24;
  constexpr int kPromptsPerClient = 6;
  constexpr int kMostClients = 1 << 16;
  const std::optional<int> prompts =
      flags.optional_count({"num-prompts"}, 1, "Taken evenly from the whole file (24, or 6 for each client)");
  TrialSettings settings{
      .output_length = flags.count({"output-len", "max-tokens"}, 128, 1, "The most tokens in a reply"),
      .concurrency = std::min(flags.count({"max-concurrency", "concurrency"}, 1, 1, "Clients at once"), kMostClients),
      .temperature = static_cast<float>(flags.number({"temperature"}, 0, 0, "Of the replies")),
      .adapter = flags.text({"adapter", "lora-path"}, "", "A LoRA adapter for every request"),
      .with_plain = !flags.is_set("no-plain", "Skip plain decoding, which halves the time; no gain is then measured")};
  settings.prompts = prompts.value_or(std::max(kLeastPrompts, kPromptsPerClient * settings.concurrency));
  return settings;
}

// The server's own flags name a proposer too.
void read_further_proposers(Flags& flags, std::vector<std::string>& names) {
  for (const std::string_view flag : {"proposer", "speculative-config", "speculative-model"}) {
    for (auto more = flags.list(flag, ""); !more.empty(); more = flags.list(flag, ""))
      names.insert(names.end(), more.begin(), more.end());
  }
}

bool is_method(std::string_view name) {
  Configuration unused;
  return std::ranges::count(OptionIndex(unused).declared("speculative-config.method").choices, name) > 0;
}

Candidate make_candidate(const std::string& name, std::optional<int> fixed_chain) {
  Json config = name.starts_with('{') ? parse_json(name, "--proposer " + name)
                                      : Json{{is_method(name) ? "method" : "model", name}};
  if (fixed_chain) config.update({{"adaptive", false}, {"num_speculative_tokens", *fixed_chain}});
  return {.name = name, .config = config.dump()};
}

EngineOptions read_engine_options(const Flags& flags, const TrialSettings& settings) {
  EngineOptions options = flags.engine_options({});
  if (options.model.empty()) fail("no model was given; name it first: outrider bench speculation MODEL --prompts FILE");
  const SpeculationOptions& given = options.speculation;
  if (!given.method.empty() || !given.model.empty() || given.num_speculative_tokens || !given.adaptive)
    fail(
        "give each proposer with its settings, as in --proposer '{{\"method\": \"ngram\", \"num_speculative_tokens\": "
        "4}}'");
  options.lora.enabled |= !settings.adapter.empty();
  return options;
}

std::vector<std::string> read_prompts(const std::string& path) {
  if (path.empty()) fail("--prompts is missing; give a file of them, as text with one a line, JSON or JSON Lines");
  PromptSet set = read_prompt_files({path});
  for (const std::string& warning : set.warnings) log::warning("Prompts: {}", warning);
  return std::move(set.prompts);
}

void try_candidate(Candidate& candidate, EngineOptions options, const TrialSettings& settings,
                   const std::vector<std::string>& prompts) {
  log::info("Trying {}", candidate.name);
  try {
    const std::string flags[] = {"--speculative-config", candidate.config};
    options.speculation = parse_flags(flags).engine.speculation;
    candidate.trial = run_trial(options, settings, prompts);
  } catch (const std::exception& error) {
    candidate.error = error.what();
    log::warning("{} failed: {}", candidate.name, candidate.error);
  }
}

}  // namespace

void speculation(std::span<const std::string> arguments) {
  Flags flags(arguments);
  const std::string path = flags.text({"prompts", "dataset-path"}, "", "Text with a prompt a line, JSON or JSON Lines");
  std::vector<std::string> names =
      flags.list("proposer", "Methods, drafts or JSON speculative configs; may be repeated (ngram suffix)");
  const std::optional<int> fixed_chain =
      flags.optional_count({"fixed-chain"}, 1, "Draft so many tokens in every step, rather than what pays");
  const TrialSettings settings = read_settings(flags);
  const std::string output = flags.text({"output-json"}, "", "A file for the result");
  if (flags.show_help(kUsage)) return;

  read_further_proposers(flags, names);
  const EngineOptions options = read_engine_options(flags, settings);
  if (names.empty()) names = {"ngram", "suffix"};
  std::vector<Candidate> candidates;
  for (const std::string& name : names) candidates.push_back(make_candidate(name, fixed_chain));
  const std::vector<std::string> prompts = read_prompts(path);
  check_model(options, settings);

  // The result is saved as it grows, so a bad path shows at once and an interrupted run keeps what it has measured.
  write_result(output, describe_candidates({}));
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    try_candidate(candidates[i], options, settings, prompts);
    write_result(output, describe_candidates(std::span(candidates).first(i + 1)));
  }
  print_candidates(candidates);
  std::fflush(stdout);
  const auto failures = std::ranges::count_if(candidates, [](const Candidate& candidate) { return !candidate.trial; });
  if (failures > 0) fail("{} of the {} proposers failed, as the table says", failures, candidates.size());
}

}  // namespace outrider::bench
