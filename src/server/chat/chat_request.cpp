#include "server/chat/chat_request.h"

#include "base/error.h"
#include "engine/truncation.h"
#include "server/chat/chat_prompt.h"
#include "server/chat/reply_parsing.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"

namespace outrider::server {
namespace {

void read_form(const Body& body, ChatParams& params) {
  DemandedForm form = read_structured_output(body, params.form);
  const bool has_own_form = form.output && !params.tools.is_forced();
  // A response_format describes content, of which a reply that must call a tool has none.
  if (form.output && !has_own_form && !params.form && form.field != "response_format") {
    reject(form.field, "{} cannot be used with a tool_choice that demands a call", form.field);
  }
  params.request.params.structured_output = std::move(form.output);
  params.field_names["structured_outputs"] = has_own_form ? form.field : "tools";
}

void fit_prompt(const Body& body, ChatParams& params) {
  const ServedModel& model = params.model;
  Request& request = params.request;
  if (params.fits_by_truncation)
    truncate(request, room_for_prompt(model.info.max_model_len, request.params.max_tokens), true);
  fit_to_context(request, body, model, model.info.default_params.max_tokens);
}

}  // namespace

ChatRequest prepare_chat(ChatParams params, const Body& body, const Service& service, const Call& call) {
  read_form(body, params);
  const chat::Conversation& conversation = params.conversation;
  const chat::Message last = conversation.messages.back();
  const bool continues = conversation.continue_final_message;
  const std::string role = conversation.add_generation_prompt ? service.options.response_role : last.role;
  chat::Prompt prompt =
      encode_chat(params, body, service, call, params.fits_by_truncation ? Overlong::kKeep : read_overlong(body));
  fit_prompt(body, params);

  const ToolChoice& choice = params.tools;
  const ReplyStart start{prompt, continues ? &last : nullptr, asks_for_reasoning(params, body, service.options)};
  const ReplyParsing parsing =
      plan_reply_parsing(body, choice, start, service, params.model.tokenizer, params.request.params);
  const std::string& parser = service.options.tool_call_parser;
  ChatRequest chat{.model = params.model,
                   .request = std::move(params.request),
                   .field_names = std::move(params.field_names),
                   .make_parser = [parsing] { return parsing.make_parser(); },
                   .prompt_text = std::move(prompt.text),
                   .role = role,
                   .echo = body["echo"].value_or(false) && last.role == role ? last.text() : "",
                   .reasoning = parsing.reasoning,
                   .forces_call = choice.is_forced(),
                   .names_tool = choice.mode == ToolChoice::Mode::kNamed,
                   .has_short_call_ids = !parser.empty() && reply::find_call_format(parser).has_short_ids,
                   .check = parsing.make_check(),
                   .parses_calls = parsing.call_format != nullptr,
                   .image_bytes = params.image_budget->resized_bytes};
  for (const Tool& tool : choice.tools) {
    if (tool.is_custom) chat.custom_tools.insert(tool.name);
  }
  return chat;
}

void add_to_job(ChatRequest chat, Job& job) {
  job.held_bytes = chat.image_bytes;
  job.field_names = std::move(chat.field_names);
  job.requests.push_back(std::move(chat.request));
  job.checks.push_back(std::move(chat.check));
}

}  // namespace outrider::server
