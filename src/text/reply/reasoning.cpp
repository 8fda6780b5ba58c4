#include "text/reply/reasoning.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"
#include "text/reply/channels.h"
#include "text/reply/think_tags.h"

namespace outrider::reply {

bool ReasoningParser::counts_as_reasoning(std::string_view token) {
  const bool was_inside = is_inside();
  std::vector<ReplyPiece> unused;
  push(quoter_.push(token), unused);
  return was_inside && is_inside();
}

std::vector<Stretch> ReasoningParser::split(std::string_view token, bool is_last) {
  is_splitting_ = true;
  std::vector<ReplyPiece> unused;
  push(quoter_.push(token), unused);
  if (is_last) finish(unused);
  return std::exchange(stretches_, {});
}

std::string_view ReasoningParser::release(bool is_answer) {
  const std::string_view text = in_.release();
  if (is_splitting_ && !text.empty()) stretches_.push_back({without_quotes(text), is_answer});
  return text;
}

ReasoningRules ReasoningFormat::rules(std::string_view call_mark) const {
  // A lone bracket is as likely to begin anything else.
  const bool ends_with_call = may_end_with_call && call_mark.size() > 1;
  return {.maker = make_parser,
          .begin = std::string(begin),
          .end = std::string(end),
          .call_mark = ends_with_call ? call_mark : ""};
}

std::span<const NamedReasoningFormat> reasoning_formats() {
  constexpr ThinkHabits kCalls{.may_end_with_call = true};
  static const std::vector<NamedReasoningFormat> kFormats{
      {{"gemma4"}, think_tags_format("<|channel>thought\n", "<channel|>", kCalls)},
      {{"mistral"}, think_tags_format("[THINK]", "[/THINK]", kCalls)},
      {{"seed_oss"}, think_tags_format("<seed:think>", "</seed:think>", kCalls)},
      {{"minimax_m3"}, think_tags_format("<mm:think>", "</mm:think>", {})},
      {{"qwen3", "deepseek_v4", "deepseek_v41", "glm45", "glm47", "granite_thinking_parser", "kimi_k2", "ling3", "mimo",
        "nano_v3", "nemotron_v3", "step3p5"},
       think_tags_format("<think>", "</think>", kCalls)},
      {{"deepseek_v3", "holo2", "olmo3", "poolside_v1"}, think_tags_format("<think>", "</think>", {})},
      {{"deepseek_r1", "step3"}, think_tags_format("<think>", "</think>", {.may_omit_begin = true})},
      {{"minimax_m2"}, think_tags_format("<think>", "</think>", {.may_omit_begin = true, .may_end_with_call = true})},
      {{harmony::kReasoningParser}, harmony::reasoning_format()},
  };
  return kFormats;
}

const ReasoningFormat& find_reasoning_format(std::string_view name) {
  std::vector<std::string_view> known;
  for (const auto& [names, format] : reasoning_formats()) {
    if (std::ranges::count(names, name) > 0) return format;
    known.insert(known.end(), names.begin(), names.end());
  }
  std::ranges::sort(known);
  fail("unknown --reasoning-parser \"{}\"; leave it out, or choose one of {}", name, fmt::join(known, ", "));
}

Thinking thinking_after_prompt(std::string_view prompt, std::string_view begin_mark, std::string_view end_mark) {
  const std::string_view text = without_trailing_space(prompt);
  if (text.ends_with(without_trailing_space(begin_mark))) return Thinking::kOpen;
  return text.ends_with(without_trailing_space(end_mark)) ? Thinking::kOver : Thinking::kUndecided;
}

Thinking thinking_within(std::string_view text, std::string_view begin_mark, std::string_view end_mark) {
  const std::size_t begin = text.rfind(begin_mark);
  const bool is_open =
      begin != std::string_view::npos && text.find(end_mark, begin + begin_mark.size()) == std::string_view::npos;
  return is_open ? Thinking::kOpen : Thinking::kOver;
}

}  // namespace outrider::reply
