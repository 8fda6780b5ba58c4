#include "server/chat/chat_request.h"

#include "base/error.h"
#include "server/chat/chat_prompt.h"
#include "server/openai_request.h"
#include "server/structured_request.h"

namespace outrider::server {
namespace {

// Tools may be shown to the model, but nothing here parses or forces its calls.
void refuse_tool_calls(const Body& body) {
  const Field choice = body["tool_choice"];
  const std::string mode = !choice ? "auto" : choice.is_string() ? choice.get<std::string>() : "named";
  if (mode == "none" || (mode == "auto" && body["tools"].is_blank())) return;
  reject("tool_choice",
         "this server does not support parsing tool calls; set tool_choice to \"none\" to show the model the tools and "
         "get its reply as text");
}

std::optional<int> read_logprobs(const Body& body) {
  const int alternatives = body["top_logprobs"].value_or(0);
  if (body["logprobs"].value_or(false)) return alternatives;
  if (alternatives != 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

}  // namespace

ChatRequest read_chat_request(const Body& body, const Service& service) {
  const ServedModel model = service.find_model(body["model"]);
  refuse_tool_calls(body);

  Request request = read_request(body, model);
  const Field max_tokens = body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"];
  request.params.max_tokens = max_tokens.optional<int>();
  if (request.params.max_tokens.value_or(1) < 1) reject(max_tokens.name(), "{} must be at least 1", max_tokens.name());
  request.params.logprobs = read_logprobs(body);
  request.prompt = read_chat_prompt(body, service.options, model);
  fit_to_context(request, body, model, model.info.default_params.max_tokens);
  return {.model = model,
          .request = std::move(request),
          .field_names = {{"prompt", "messages"},
                          {"logprobs", "top_logprobs"},
                          {"max_tokens", max_tokens.name()},
                          {"structured_outputs", structured_output_field(body)}},
          .make_parser = [] { return std::make_unique<ReplyParser>(); }};
}

}  // namespace outrider::server
