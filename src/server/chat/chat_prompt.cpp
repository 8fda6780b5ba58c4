#include "server/chat/chat_prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "server/chat/call_ids.h"
#include "server/wire/field_checks.h"
#include "text/reply/formats.h"

namespace outrider::server {
namespace {

// Null for a list that is absent or empty.
const Json* list_of_objects(const Field& field) {
  const std::vector<Field> items = field.items();
  for (const Field& item : items) require_object(item);
  return items.empty() ? nullptr : field.json();
}

Json template_variables(const Body& body, const ServerOptions& server) {
  Json variables = Json::object();
  if (!server.default_chat_template_kwargs.empty()) {
    variables = parse_json(server.default_chat_template_kwargs, "--default-chat-template-kwargs");
  }
  if (const Field effort = body["reasoning_effort"]) {
    constexpr std::array kEfforts{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
    if (std::ranges::count(kEfforts, effort.get<std::string>()) == 0)
      reject(effort.name(), "reasoning_effort must be one of {}", fmt::join(kEfforts, ", "));
    variables["reasoning_effort"] = effort.get<std::string>();
    variables["enable_thinking"] = effort.get<std::string>() != "none";
  }
  if (const Field kwargs = body["chat_template_kwargs"]) {
    // Each insertion searches the whole object.
    constexpr std::size_t kMaxVariables = 4096;
    if (!kwargs.is_object() || kwargs.json()->size() > kMaxVariables) {
      kwargs.expected(fmt::format("an object with at most {} keys", kMaxVariables));
    }
    variables.update(*kwargs.json());
  }
  return variables;
}

Json shown_tools(const Body& body, const ToolChoice& choice, const ServerOptions& server) {
  Json tools = Json::array();
  if (choice.mode == ToolChoice::Mode::kNone && server.exclude_tools_when_tool_choice_none) return tools;
  if (!choice.is_restricted) return body["tools"] ? *body["tools"].json() : tools;
  for (const Tool& tool : choice.tools) tools.push_back(*tool.definition.json());
  return tools;
}

// A conversation may have begun with another model, or come through an API with ids of its own.
Json with_short_call_ids(Json messages) {
  const auto shorten = [](Json& holder, const char* key) {
    const auto id = holder.find(key);
    if (id != holder.end() && id->is_string()) *id = as_short_call_id(id->get<std::string>());
  };
  for (Json& message : messages) {
    shorten(message, "tool_call_id");
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) shorten(call, "id");
  }
  return messages;
}

}  // namespace

ChatPrompt render_chat_prompt(const Body& body, const ToolChoice& choice, const ServerOptions& server,
                              const ServedModel& model) {
  const Json variables = template_variables(body, server);
  const Json tools = shown_tools(body, choice, server);
  ChatInput input{.messages = list_of_objects(body["messages"]),
                  .tools = tools.empty() ? nullptr : &tools,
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
  std::optional<Json> renamed;
  if (needs_short_call_ids(server)) input.messages = &renamed.emplace(with_short_call_ids(*input.messages));
  ChatPrompt prompt{.text = model.chat_template.render(input)};
  prompt.tokens = model.tokenizer.encode(prompt.text, body["add_special_tokens"].value_or(false));
  return prompt;
}

std::vector<TokenId> read_chat_prompt(const Body& body, const ServerOptions& server, const ServedModel& model) {
  return render_chat_prompt(body, read_tool_choice(body), server, model).tokens;
}

bool adds_generation_prompt(const Body& body) {
  return body["add_generation_prompt"].value_or(!body["continue_final_message"].value_or(false));
}

std::string text_of_message(const Field& message) {
  const Field content = message["content"];
  if (!content.is_array()) return content.value_or<std::string>("");
  std::string text;
  for (const Field& part : content.items()) {
    if (!text.empty()) text += '\n';
    text += (part.is_string() ? part : part["text"]).value_or<std::string>("");
  }
  return text;
}

bool needs_short_call_ids(const ServerOptions& server) {
  return !server.tool_call_parser.empty() && reply::find_call_format(server.tool_call_parser).has_short_ids;
}

}  // namespace outrider::server
