#include "server/chat/chat_request.h"

#include "base/error.h"
#include "server/chat/chat_prompt.h"
#include "server/chat/reply_parsing.h"
#include "server/generations.h"
#include "server/openai_request.h"
#include "server/structured_request.h"

namespace outrider::server {
namespace {

std::optional<int> read_logprobs(const Body& body) {
  const int alternatives = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return alternatives;
  if (alternatives != 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

void check_reasoning_marks(const ServerOptions& options) {
  const std::string& begin = options.reasoning_start_str;
  const std::string& end = options.reasoning_end_str;
  if (options.reasoning_parser.empty()) {
    if (begin.empty() == end.empty()) return;
    fail("--reasoning-config needs both reasoning_start_str and reasoning_end_str, or a reasoning_parser");
  }
  if ((begin.empty() || begin == reply::kThinkBegin) && (end.empty() || end.ends_with(reply::kThinkEnd))) return;
  fail(
      "beside a reasoning parser, reasoning_start_str of --reasoning-config must be {}, and reasoning_end_str must end "
      "with {}",
      reply::kThinkBegin, reply::kThinkEnd);
}

}  // namespace

ChatRequest read_chat_request(const Body& body, const Service& service) {
  const ServedModel model = service.find_model(body["model"]);
  const ToolChoice choice = read_tool_choice(body);

  Request request = read_request(body, model);
  const Field max_tokens = body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"];
  request.params.max_tokens = max_tokens.optional<int>();
  if (request.params.max_tokens.value_or(1) < 1) reject(max_tokens.name(), "{} must be at least 1", max_tokens.name());
  request.params.logprobs = read_logprobs(body);
  ChatPrompt prompt = render_chat_prompt(body, choice, service.options, model);
  request.prompt = std::move(prompt.tokens);
  fit_to_context(request, body, model, model.info.default_params.max_tokens);
  const bool has_own_form = request.params.structured_output && !choice.is_forced();
  const ReplyParsing parsing = plan_reply_parsing(body, choice, prompt.text, service, model.tokenizer, request.params);
  return {.model = model,
          .request = std::move(request),
          .field_names = {{"prompt", "messages"},
                          {"logprobs", "top_logprobs"},
                          {"max_tokens", max_tokens.name()},
                          {"structured_outputs", has_own_form ? structured_output_field(body) : "tools"}},
          .make_parser = [parsing] { return parsing.make_parser(); },
          .prompt_text = std::move(prompt.text),
          .reasoning = parsing.reasoning,
          .forces_call = choice.is_forced(),
          .names_tool = choice.mode == ToolChoice::Mode::kNamed,
          .check = parsing.make_check(),
          .parses_calls = parsing.call_format.has_value()};
}

void add_to_job(ChatRequest chat, Job& job) {
  job.field_names = std::move(chat.field_names);
  job.requests.push_back(std::move(chat.request));
  job.checks.push_back(std::move(chat.check));
}

void check_reply_options(const ServerOptions& options) {
  if (options.enable_auto_tool_choice && options.tool_call_parser.empty()) {
    fail("--enable-auto-tool-choice needs --tool-call-parser, to say how the model writes its calls");
  }
  if (!options.tool_call_parser.empty()) reply::find_call_format(options.tool_call_parser);
  if (!options.reasoning_parser.empty()) reply::find_reasoning_format(options.reasoning_parser);
  check_reasoning_marks(options);
}

}  // namespace outrider::server
