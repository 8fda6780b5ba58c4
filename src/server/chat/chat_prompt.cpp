#include "server/chat/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace outrider::server {
namespace {

// Null for a list that is absent or empty.
const Json* list_of_objects(const Field& field) {
  const std::vector<Field> items = field.items();
  for (const Field& item : items) {
    if (!item || !item.json()->is_object()) item.expected("an object");
  }
  return items.empty() ? nullptr : field.json();
}

Json template_variables(const Body& body, const ServerOptions& server) {
  Json variables = Json::object();
  if (!server.default_chat_template_kwargs.empty()) {
    variables = parse_json(server.default_chat_template_kwargs, "--default-chat-template-kwargs");
  }
  if (const Field effort = body["reasoning_effort"]) variables["reasoning_effort"] = effort.get<std::string>();
  if (const Field kwargs = body["chat_template_kwargs"]) {
    // Each insertion searches the whole object.
    constexpr std::size_t kMaxVariables = 4096;
    if (!kwargs.json()->is_object() || kwargs.json()->size() > kMaxVariables) {
      kwargs.expected(fmt::format("an object with at most {} keys", kMaxVariables));
    }
    variables.update(*kwargs.json());
  }
  return variables;
}

}  // namespace

std::vector<TokenId> read_chat_prompt(const Body& body, const ServerOptions& server, const ServedModel& model) {
  const Json variables = template_variables(body, server);
  ChatInput input{.messages = list_of_objects(body["messages"]),
                  .tools = list_of_objects(body["tools"]),
                  .documents = list_of_objects(body["documents"]),
                  .kwargs = &variables,
                  .add_generation_prompt = adds_generation_prompt(body),
                  .continue_final_message = body["continue_final_message"].value_or(false),
                  .template_source = body["chat_template"].optional<std::string>()};
  if (!input.messages) body["messages"].expected("a list of at least one message");
  if (input.add_generation_prompt && input.continue_final_message) {
    reject("continue_final_message", "continue_final_message and add_generation_prompt cannot both be true");
  }
  if (input.template_source && !server.trust_request_chat_template) {
    reject("chat_template", "a request's chat_template is used only if the server has --trust-request-chat-template");
  }
  const Field tool_choice = body["tool_choice"];
  if (server.exclude_tools_when_tool_choice_none && tool_choice.is_string() &&
      tool_choice.get<std::string>() == "none") {
    input.tools = nullptr;
  }
  return model.tokenizer.encode(model.chat_template.render(input), body["add_special_tokens"].value_or(false));
}

bool adds_generation_prompt(const Body& body) {
  return body["add_generation_prompt"].value_or(!body["continue_final_message"].value_or(false));
}

}  // namespace outrider::server
