#include "server/chat/chat_params.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/openai/openai_request.h"
#include "server/wire/field_checks.h"
#include "text/chat/openai_messages.h"

namespace outrider::server {
namespace {

chat::Conversation read_template_settings(const Body& body, const ServerOptions& server) {
  const bool continues = body["continue_final_message"].value_or(false);
  chat::Conversation conversation{.documents = chat::read_objects(list_of_objects(body["documents"]), "documents"),
                                  .add_generation_prompt = body["add_generation_prompt"].value_or(!continues),
                                  .continue_final_message = continues,
                                  .template_source = body["chat_template"].optional<std::string>()};
  if (continues && conversation.add_generation_prompt) {
    reject("continue_final_message", "continue_final_message and add_generation_prompt cannot both be true");
  }
  if (conversation.template_source && !server.trust_request_chat_template) {
    reject("chat_template", "a request's chat_template is used only if the server has --trust-request-chat-template");
  }
  return conversation;
}

}  // namespace

ChatParams read_chat_params(const Body& body, const Service& service) {
  const ServedModel model = service.find_model(body["model"]);
  ChatParams params{.model = model,
                    .conversation = read_template_settings(body, service.options),
                    .request = read_request(body, model),
                    .field_names = {{"prompt", "messages"}, {"logprobs", "top_logprobs"}}};
  read_reasoning_effort(body["reasoning_effort"], params);
  params.expects_reasoning = body["include_reasoning"].value_or(false);
  return params;
}

void refuse_what_only_chat_returns(const Body& body) {
  constexpr std::string_view kReason = "this API's reply has no place for what it asks; use /v1/chat/completions";
  if (body["n"].value_or(1) != 1) refuse_unless_blank(body["n"], kReason);
  for (const char* name : {"echo", "logprobs", "prompt_logprobs", "return_token_ids", "return_drafted", "functions"}) {
    refuse_unless_blank(body[name], kReason);
  }
}

void read_max_tokens(const Field& field, int least, ChatParams& params) {
  if (!field) return;
  const int most = read_upper_bound(field);
  if (most < least) reject(field.name(), "{} must be at least {}", field.name(), least);
  params.request.params.max_tokens = most;
  params.field_names["max_tokens"] = field.name();
}

void read_reasoning_effort(const Field& field, ChatParams& params) {
  if (field) params.reasoning_effort = read_one_of(field, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

void refuse_conflict(const Field& own, const Field& chat) {
  if (own && chat && *own.json() != *chat.json())
    reject(chat.name(), "{} conflicts with {}; leave one out", chat.name(), own.name());
}

void continue_final_message(ChatParams& params) {
  params.conversation.continue_final_message = true;
  params.conversation.add_generation_prompt = false;
}

}  // namespace outrider::server
