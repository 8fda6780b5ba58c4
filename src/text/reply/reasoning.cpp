#include "text/reply/reasoning.h"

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

ReasoningFormat find_reasoning_format(std::string_view name) {
  if (name == harmony::kReasoningParser) return harmony::reasoning_format();
  if (name != "deepseek_r1" && name != "deepseek_v3" && name != "qwen3") {
    fail("unknown --reasoning-parser \"{}\"; choose deepseek_r1, deepseek_v3, openai_gptoss or qwen3", name);
  }
  ReasoningFormat format = think_tags_format();
  format.may_omit_begin = name == "deepseek_r1";
  format.may_end_with_call = name == "qwen3";
  return format;
}

}  // namespace outrider::reply
