#include "server/chat/reply_options.h"

#include "base/error.h"
#include "base/log.h"
#include "text/reply/channels.h"
#include "text/reply/choose_parsers.h"
#include "text/reply/formats.h"

namespace outrider::server {
namespace {

// Harmony is one format with two names, so either sets the other.
void complete_harmony(ServerOptions& options) {
  using reply::harmony::kCallParser;
  using reply::harmony::kReasoningParser;
  std::string& reasoning = options.reasoning_parser;
  std::string& calls = options.tool_call_parser;
  if (reasoning != kReasoningParser && calls != kCallParser) return;
  if (reasoning.empty()) reasoning = kReasoningParser;
  if (calls.empty()) calls = kCallParser;
  if (reasoning != kReasoningParser || calls != kCallParser) {
    fail("--reasoning-parser {} and --tool-call-parser {} read different formats; for gpt-oss, leave both out",
         reasoning, calls);
  }
}

void check_reasoning_marks(const ServerOptions& options) {
  const std::string& begin = options.reasoning_start_str;
  const std::string& end = options.reasoning_end_str;
  if (options.reasoning_parser.empty()) {
    if (begin.empty() == end.empty()) return;
    fail("--reasoning-config needs both reasoning_start_str and reasoning_end_str, or a reasoning_parser");
  }
  const reply::ReasoningFormat& format = reply::find_reasoning_format(options.reasoning_parser);
  if ((begin.empty() || begin == format.begin) && (end.empty() || end.ends_with(format.end))) return;
  fail(
      "beside a reasoning parser, reasoning_start_str of --reasoning-config must be {}, and reasoning_end_str must end "
      "with {}",
      format.begin, format.end);
}

// A command that names any parser or mark has said how reasoning is to be read. Calls cannot be left in the content in
// the same way: without their parser, a request with tools is refused.
void adopt(const reply::ParserNames& found, ServerOptions& options) {
  const bool is_harmony = found.reasoning == reply::harmony::kReasoningParser;
  const bool names_any =
      !options.reasoning_parser.empty() || !options.tool_call_parser.empty() || !options.reasoning_end_str.empty();
  std::string flags;
  if (options.tool_call_parser.empty() && !found.calls.empty() && !(is_harmony && names_any)) {
    options.tool_call_parser = found.calls;
    flags += " --tool-call-parser " + found.calls;
  }
  if (!names_any && !found.reasoning.empty()) {
    options.reasoning_parser = found.reasoning;
    options.is_reasoning_parser_chosen = !is_harmony;  // gpt-oss reasons before every answer.
    flags += " --reasoning-parser " + found.reasoning;
  }
  if (!flags.empty()) log::info("Chosen from the model and its chat template:{}", flags);
}

}  // namespace

void settle_reply_options(ServerOptions& options) {
  for (std::string* name : {&options.tool_call_parser, &options.reasoning_parser}) {
    if (*name == reply::kNoParser) name->clear();
  }
  if (!options.tool_call_parser.empty()) reply::find_call_format(options.tool_call_parser);
  if (!options.reasoning_parser.empty()) reply::find_reasoning_format(options.reasoning_parser);
  complete_harmony(options);
  check_reasoning_marks(options);
}

void settle_reply_options(ServerOptions& options, const Engine& engine) {
  const bool names_harmony = options.reasoning_parser == reply::harmony::kReasoningParser;
  if (!names_harmony)
    adopt(reply::choose_parsers({engine.info().architecture, engine.tokenizer(), engine.chat_template()}), options);
  settle_reply_options(options);
  if (options.enable_auto_tool_choice && options.tool_call_parser.empty()) {
    fail(
        "--enable-auto-tool-choice needs --tool-call-parser, as the model's template does not say how it writes its "
        "calls");
  }
}

void check_reply_options(ServerOptions options) { settle_reply_options(options); }

}  // namespace outrider::server
