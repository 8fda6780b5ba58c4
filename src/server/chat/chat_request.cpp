#include "server/chat/chat_request.h"

#include "base/error.h"
#include "server/chat/chat_prompt.h"
#include "server/chat/reply_parsing.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/openai/structured_request.h"

namespace outrider::server {
namespace {

std::optional<int> read_logprobs(const Body& body) {
  const int alternatives = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return alternatives;
  if (alternatives != 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

// A response_format describes content, of which a reply that must call a tool has none.
void check_form(const DemandedForm& form, const ToolChoice& choice) {
  if (!form.output || !choice.is_forced() || form.field == "response_format") return;
  reject(form.field, "{} cannot be used with a tool_choice that demands a call", form.field);
}

}  // namespace

ChatRequest read_chat_request(const Body& body, const Service& service) {
  const ServedModel model = service.find_model(body["model"]);
  const ToolChoice choice = read_tool_choice(body);

  Request request = read_request(body, model);
  DemandedForm form = read_structured_output(body);
  check_form(form, choice);
  request.params.structured_output = std::move(form.output);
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
                          {"structured_outputs", has_own_form ? form.field : "tools"}},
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

}  // namespace outrider::server
