#include "server/chat/reply_options.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "text/reply/channels.h"
#include "text/reply/choose_parsers.h"
#include "text/reply/formats.h"

namespace outrider::server {
namespace {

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

reply::ParserNames parsers_of(const ServerOptions& options) {
  return {options.tool_call_parser, options.reasoning_parser};
}

void settle_with(const reply::ParserNames& adopted, ServerOptions& options) {
  reply::ParserNames parsers = reply::settle_parsers(parsers_of(options), adopted);
  options.tool_call_parser = std::move(parsers.calls);
  options.reasoning_parser = std::move(parsers.reasoning);
  check_reasoning_marks(options);
}

void log_choice(const reply::ParserNames& adopted) {
  std::string flags;
  if (!adopted.calls.empty()) flags += " --tool-call-parser " + adopted.calls;
  if (!adopted.reasoning.empty()) flags += " --reasoning-parser " + adopted.reasoning;
  if (!flags.empty()) log::info("Chosen from the model and its chat template:{}", flags);
}

}  // namespace

void settle_reply_options(ServerOptions& options) { settle_with({}, options); }

void settle_reply_options(ServerOptions& options, const Engine& engine) {
  const reply::ParserNames adopted = reply::adopted_parsers(
      reply::choose_parsers({engine.info().architecture, engine.tokenizer(), engine.chat_template()}),
      parsers_of(options), !options.reasoning_end_str.empty());
  log_choice(adopted);
  // gpt-oss reasons before every answer.
  options.is_reasoning_parser_chosen =
      !adopted.reasoning.empty() && adopted.reasoning != reply::harmony::kReasoningParser;
  settle_with(adopted, options);
  if (options.enable_auto_tool_choice && options.tool_call_parser.empty()) {
    fail(
        "--enable-auto-tool-choice needs --tool-call-parser, as the model's template does not say how it writes its "
        "calls");
  }
}

void check_reply_options(ServerOptions options) { settle_reply_options(options); }

}  // namespace outrider::server
