#include "server/chat/reply_options.h"

#include "base/error.h"
#include "text/reply/channels.h"
#include "text/reply/formats.h"

namespace outrider::server {
namespace {

// Harmony is one format with two names, so either sets the other.
void complete_harmony(ServerOptions& options, std::string_view architecture) {
  using reply::harmony::kCallParser;
  using reply::harmony::kReasoningParser;
  std::string& reasoning = options.reasoning_parser;
  std::string& calls = options.tool_call_parser;
  const bool is_default =
      architecture == "GptOssForCausalLM" && reasoning.empty() && calls.empty() && options.reasoning_end_str.empty();
  if (!is_default && reasoning != kReasoningParser && calls != kCallParser) return;
  if (reasoning.empty()) reasoning = kReasoningParser;
  if (calls.empty()) calls = kCallParser;
  if (reasoning != kReasoningParser || calls != kCallParser) {
    fail("--reasoning-parser {} and --tool-call-parser {} read different formats; for gpt-oss, leave both out",
         reasoning, calls);
  }
  options.enable_auto_tool_choice = true;
}

void check_reasoning_marks(const ServerOptions& options) {
  const std::string& begin = options.reasoning_start_str;
  const std::string& end = options.reasoning_end_str;
  if (options.reasoning_parser.empty()) {
    if (begin.empty() == end.empty()) return;
    fail("--reasoning-config needs both reasoning_start_str and reasoning_end_str, or a reasoning_parser");
  }
  const reply::ReasoningFormat format = reply::find_reasoning_format(options.reasoning_parser);
  if ((begin.empty() || begin == format.begin) && (end.empty() || end.ends_with(format.end))) return;
  fail(
      "beside a reasoning parser, reasoning_start_str of --reasoning-config must be {}, and reasoning_end_str must end "
      "with {}",
      format.begin, format.end);
}

}  // namespace

void settle_reply_options(ServerOptions& options, std::string_view architecture) {
  if (!options.tool_call_parser.empty()) reply::find_call_format(options.tool_call_parser);
  if (!options.reasoning_parser.empty()) reply::find_reasoning_format(options.reasoning_parser);
  complete_harmony(options, architecture);
  if (options.enable_auto_tool_choice && options.tool_call_parser.empty()) {
    fail("--enable-auto-tool-choice needs --tool-call-parser, to say how the model writes its calls");
  }
  check_reasoning_marks(options);
}

void check_reply_options(ServerOptions options) { settle_reply_options(options); }

}  // namespace outrider::server
