#include "prompts/record.h"

#include <strings.h>

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace outrider::prompts {
namespace {

constexpr std::pair<const char*, const char*> kRoles[] = {
    {"user", "user"},       {"human", "user"},          {"assistant", "assistant"},     {"gpt", "assistant"},
    {"model", "assistant"}, {"chatgpt", "assistant"},   {"bing", "assistant"},          {"bard", "assistant"},
    {"system", "system"},   {"developer", "developer"}, {"function_call", "assistant"}, {"tool", "tool"},
    {"function", "tool"},   {"observation", "tool"}};

struct Member {
  std::string_view key;
  const Json* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
};

// The first of `keys` that is there, in any case, and is not null.
Member find(const Json& object, std::initializer_list<const char*> keys) {
  if (!object.is_object()) return {};
  for (const char* wanted : keys) {
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      if (strcasecmp(key.c_str(), wanted) == 0 && !value.is_null()) return {wanted, &value};
    }
  }
  return {};
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

// A string, or the API's list of typed parts.
std::string text_of(const Member& member) {
  if (!member) return "";
  if (member.value->is_string()) return member.value->get<std::string>();
  if (!member.value->is_array()) fail("`{}` must be text, not {:.60}", member.key, member.value->dump());
  std::string text;
  for (const Json& part : *member.value) {
    const Json* words = part.is_string() ? &part : find(part, {"text"}).value;
    if (words == nullptr || !words->is_string())
      fail("`{}` has a part that is not text: {:.60}", member.key, part.dump());
    text += (text.empty() ? "" : "\n") + words->get<std::string>();
  }
  return text;
}

Json make_message(std::string_view role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

Json read_message(const Json& turn) {
  if (!is_message(turn)) fail("a turn needs `role` and `content`, or `from` and `value`, unlike {:.60}", turn.dump());
  const std::string speaker = text_of(find(turn, {"role", "from"}));
  const auto* role =
      std::ranges::find_if(kRoles, [&](const auto& known) { return strcasecmp(known.first, speaker.c_str()) == 0; });
  if (role == std::end(kRoles)) fail("the role {:.60} is not system, user, assistant or tool", Json(speaker).dump());
  Json message = make_message(role->second, text_of(find(turn, {"content", "value", "text"})));
  for (const char* key : {"name", "tool_calls", "tool_call_id"}) {
    if (const Member member = find(turn, {key})) message[key] = *member.value;
  }
  return message;
}

// Up to the user's last turn, which leaves the reply to the model.
Json read_turns(const Json& turns) {
  Json messages = Json::array();
  std::size_t length = 0;
  for (const Json& turn : turns) {
    Json message = read_message(turn);
    // ShareGPT splits long conversations anywhere, and many templates refuse one that the assistant opens.
    if (length == 0 && message["role"] == "assistant" && turn.contains("from")) continue;
    const bool asks = message["role"] == "user" && !is_blank(message["content"].get_ref<const std::string&>());
    messages.push_back(std::move(message));
    if (asks) length = messages.size();
  }
  if (length == 0) fail("the conversation has no turn in which the user says something");
  messages.erase(messages.begin() + static_cast<std::ptrdiff_t>(length), messages.end());
  return messages;
}

Json ask(std::string_view key, const Json& question, const std::string& context) {
  if (!question.is_string()) fail("`{}` must be text, not {:.60}", key, question.dump());
  std::string text = question.get<std::string>();
  if (!is_blank(context)) text = is_blank(text) ? context : text + "\n\n" + context;
  if (is_blank(text)) fail("`{}` is empty", key);
  return Json::array({make_message("user", std::move(text))});
}

Member find_prompt(const Json& record) {
  const std::initializer_list<const char*> keys{"messages",    "conversations", "conversation", "turns",  "prompt",
                                                "instruction", "question",      "query",        "problem"};
  if (const Member prompt = find(record, keys)) return prompt;
  for (const char* key : keys) {
    if (record.contains(key)) fail("`{}` is null", key);
  }
  // Beside any of those, these would be its context or its answer.
  if (const Member prompt = find(record, {"input", "text"})) return prompt;
  fail("it has none of the keys prompt, instruction, question, turns, messages and conversations");
}

// What goes with an instruction or a question.
std::string context_of(const Json& record, std::string_view key) {
  if (key != "instruction" && key != "question") return "";
  for (const char* name : {"input", "context"}) {
    const Member member = find(record, {name});
    if (!member || member.value->empty()) continue;
    std::string text = member.value->is_string() ? member.value->get<std::string>() : member.value->dump();
    if (!is_blank(text)) return text;
  }
  return "";
}

std::vector<Json> read_prompts(const Member& prompt, const std::string& context) {
  const Json& value = *prompt.value;
  std::vector<Json> conversations;
  if (!value.is_array()) {
    conversations.push_back(ask(prompt.key, value, context));
  } else if (value.empty()) {
    fail("`{}` is empty", prompt.key);
  } else if (value.front().is_object()) {
    conversations.push_back(read_turns(value));
  } else if (prompt.key == "prompt") {
    for (const Json& text : value) conversations.push_back(ask(prompt.key, text, context));
  } else {
    // Turns without roles, as in MT-Bench: the later ones follow replies that the file lacks.
    conversations.push_back(ask(prompt.key, value.front(), context));
  }
  return conversations;
}

}  // namespace

bool is_message(const Json& value) {
  return find(value, {"role", "from"}) && find(value, {"content", "value", "text", "tool_calls"});
}

std::vector<Json> read_record(const Json& record) {
  if (!record.is_object()) return read_prompts({record.is_array() ? "turns" : "prompt", &record}, "");
  if (const Member body = find(record, {"body"}); body && body.value->is_object()) return read_record(*body.value);

  const Member prompt = find_prompt(record);
  std::vector<Json> conversations = read_prompts(prompt, context_of(record, prompt.key));
  const std::string system = text_of(find(record, {"system", "system_prompt", "instructions"}));
  for (Json& messages : conversations) {
    if (!is_blank(system) && messages.front()["role"] != "system")
      messages.insert(messages.begin(), make_message("system", system));
  }
  return conversations;
}

}  // namespace outrider::prompts
