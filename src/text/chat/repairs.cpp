#include "text/chat/repairs.h"

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "text/chat/json_value.h"
#include "text/chat/tools_as_text.h"

namespace outrider::chat {
namespace {

bool is_assistants(const Message& message) { return message.role == "assistant"; }

Message said(std::string role, std::string text) { return {.role = std::move(role), .texts = {std::move(text)}}; }

void append_paragraph(std::string& text, const std::string& paragraph) {
  if (!paragraph.empty()) text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

void join_parts(Message& message) {
  if (message.texts.size() != 1) message.texts = {message.text()};
}

// As one text, because many templates put nothing between parts.
void append_paragraph(Message& message, const std::string& paragraph) {
  join_parts(message);
  append_paragraph(message.texts.front(), paragraph);
}

// Makes the chosen messages the user's, joined to any of the user's beside them.
void give_to_user(Messages& messages, const std::function<std::optional<std::string>(const Message&)>& text_if_chosen) {
  Messages reshaped;
  bool is_open = false;  // The last message has a chosen one in it.
  for (Message& message : messages) {
    const std::optional<std::string> text = text_if_chosen(message);
    const bool joins =
        (text || (is_open && message.role == "user")) && !reshaped.empty() && reshaped.back().role == "user";
    if (joins) {
      append_paragraph(reshaped.back(), text ? *text : message.text());
    } else {
      reshaped.push_back(text ? said("user", *text) : std::move(message));
    }
    is_open = text.has_value();
  }
  messages = std::move(reshaped);
}

// Later instructions stay where they are, or each new one would change the beginning of a cached prompt.
void gather_opening_instructions(Messages& messages) {
  const auto first_reply = std::ranges::find_if(messages, is_assistants);
  const auto others = std::stable_partition(messages.begin(), first_reply, std::mem_fn(&Message::is_instruction));
  if (others == messages.begin()) return;
  for (Message& later : std::span(messages.begin() + 1, others)) append_paragraph(messages.front(), later.text());
  messages.front().role = "system";
  messages.erase(messages.begin() + 1, others);
}

void keep_one_system_message(Messages& messages) {
  gather_opening_instructions(messages);
  give_to_user(messages, [first = messages.data()](const Message& message) {
    return message.is_instruction() && &message != first ? std::optional(message.text()) : std::nullopt;
  });
}

void give_instructions_to_user(Messages& messages) {
  give_to_user(messages, [](const Message& message) {
    return message.is_instruction() ? std::optional(message.text()) : std::nullopt;
  });
}

void offer_tools_in_instructions(Conversation& conversation) {
  Messages& messages = conversation.messages;
  if (!messages.front().is_instruction()) messages.insert(messages.begin(), {.role = "system"});
  append_paragraph(messages.front(), tool_preamble(std::exchange(conversation.tools, {}), conversation.call_template));
}

void write_calls_as_text(Conversation& conversation) {
  for (Message& message : conversation.messages) {
    if (message.calls.empty()) continue;
    message.texts = {join_texts({message.text(), calls_as_text(message.calls, conversation.call_template)}, "\n")};
    message.calls.clear();
  }
}

void give_results_to_user(Messages& messages) {
  give_to_user(messages, [](const Message& message) {
    return message.role == "tool" ? std::optional(result_as_text(message)) : std::nullopt;
  });
}

void give_strays_to_user(Messages& messages) {
  give_to_user(messages, [awaits_results = false](const Message& message) mutable -> std::optional<std::string> {
    if (message.role == "tool") return awaits_results ? std::nullopt : std::optional(result_as_text(message));
    awaits_results = !message.calls.empty();
    if (message.is_instruction() || message.role == "user" || is_assistants(message)) return std::nullopt;
    return message.role + ": " + message.text();
  });
}

// Each call's result, by its id or else by its place. Those that are left over come last.
std::vector<Message*> in_order_of(const std::vector<ToolCall>& calls, std::span<Message> results) {
  std::multimap<std::string_view, std::size_t> waiting;
  for (std::size_t i = 0; i < calls.size(); ++i) waiting.emplace(calls[i].id, i);
  std::vector<Message*> ordered(calls.size());
  std::vector<Message*> strays;
  for (Message& result : results) {
    const auto [call, end] = waiting.equal_range(result.call_id);
    if (call == end) {
      strays.push_back(&result);
    } else {
      ordered[call->second] = &result;
      waiting.erase(call);
    }
  }
  auto stray = strays.begin();
  for (Message*& result : ordered) {
    if (result == nullptr && stray != strays.end()) result = *stray++;
  }
  ordered.insert(ordered.end(), stray, strays.end());
  return ordered;
}

void give_each_call_a_message(Messages& messages) {
  Messages reshaped;
  for (auto next = messages.begin(); next != messages.end();) {
    const std::vector<ToolCall> calls = std::exchange(next->calls, {});
    reshaped.push_back(std::move(*next++));
    if (calls.empty()) continue;
    const auto results = next;
    while (next != messages.end() && next->role == "tool") ++next;
    const std::vector<Message*> ordered = in_order_of(calls, {results, next});
    for (std::size_t i = 0; i < ordered.size(); ++i) {
      if (i > 0 && i < calls.size()) reshaped.push_back(said("assistant", ""));
      if (i < calls.size()) reshaped.back().calls = {calls[i]};
      if (ordered[i] != nullptr) reshaped.push_back(std::move(*ordered[i]));
    }
  }
  messages = std::move(reshaped);
}

void merge_neighbours(Messages& messages) {
  Messages merged;
  for (Message& message : messages) {
    if (merged.empty() || merged.back().role != message.role || message.role == "tool") {
      merged.push_back(std::move(message));
      continue;
    }
    Message& first = merged.back();
    append_paragraph(first, message.text());
    if (message.reasoning) first.add_reasoning((first.reasoning ? "\n\n" : "") + *message.reasoning);
    std::ranges::move(message.calls, std::back_inserter(first.calls));
  }
  messages = std::move(merged);
}

// Calls and their results are no turn of their own: they lead up to the assistant's answer.
void fill_missing_turns(Messages& messages) {
  Messages filled;
  bool user_spoke_last = false;
  for (Message& message : messages) {
    const bool is_users = message.role == "user";
    const bool is_same_turn = !filled.empty() && (filled.back().role == message.role ||
                                                  (is_assistants(filled.back()) && message.role == "tool"));
    if (!message.is_instruction() && !is_same_turn && is_users == user_spoke_last)
      filled.push_back(said(is_users ? "assistant" : "user", ""));
    if (!message.is_instruction()) user_spoke_last = !is_assistants(message) || !message.calls.empty();
    filled.push_back(std::move(message));
  }
  if (std::ranges::all_of(filled, &Message::is_instruction)) filled.push_back(said("user", ""));
  messages = std::move(filled);
}

// A short id stays as it is, and any other always becomes the same one.
void shorten_id(std::string& id) {
  constexpr std::size_t kSize = 9;
  constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  if (id.size() == kSize && id.find_first_not_of(kAlphabet) == std::string::npos) return;
  std::size_t hash = std::hash<std::string>()(id);
  for (id.clear(); id.size() < kSize; hash /= kAlphabet.size()) id += kAlphabet[hash % kAlphabet.size()];
}

void shorten_call_ids(Messages& messages) {
  for (Message& message : messages) {
    if (message.role == "tool") shorten_id(message.call_id);
    for (ToolCall& call : message.calls) shorten_id(call.id);
  }
}

jinja::Value with_default(const jinja::Value& object, const char* key, const jinja::Value& value) {
  return object.is_dict() && member(object, key).is_none() ? with_member(object, key, value) : object;
}

void describe_tools(jinja::Items& tools) {
  for (jinja::Value& tool : tools) {
    const jinja::Value function = with_default(with_default(member(tool, "function"), "description", ""), "parameters",
                                               object_of({{"type", "object"}}));
    const jinja::Value parameters = with_default(member(function, "parameters"), "properties", jinja::Dict());
    const jinja::Value properties = member(parameters, "properties");
    if (!properties.is_dict()) continue;
    jinja::Dict described;
    for (const auto& [name, schema] : properties.dict()) described.set(name, with_default(schema, "description", ""));
    tool =
        with_member(tool, "function",
                    with_member(function, "parameters", with_member(parameters, "properties", std::move(described))));
  }
}

}  // namespace

void apply_repairs(Repairs repairs, Conversation& conversation) {
  Messages& messages = conversation.messages;
  if (repairs[kToolPreamble]) {
    // The history must look as the preamble says. With no parser named, the template's own calls would not.
    if (conversation.call_template.empty()) repairs.set(kCallsAsText);
    if (repairs[kCallsAsText]) repairs.set(kResultsAsText);
  }
  if (repairs[kOneSystemMessage]) keep_one_system_message(messages);
  if (repairs[kToolPreamble] && !conversation.tools.empty()) offer_tools_in_instructions(conversation);
  if (repairs[kSystemAsUser]) give_instructions_to_user(messages);
  if (repairs[kStraysAsUser]) give_strays_to_user(messages);
  if (repairs[kMergeNeighbours]) merge_neighbours(messages);
  if (repairs[kCallsAsText]) write_calls_as_text(conversation);
  if (repairs[kOneCallEach]) give_each_call_a_message(messages);
  if (repairs[kResultsAsText]) give_results_to_user(messages);
  if (repairs[kAlternate]) fill_missing_turns(messages);
  if (repairs[kJoinParts]) std::ranges::for_each(messages, join_parts);
  if (repairs[kShortCallIds]) shorten_call_ids(messages);
  if (repairs[kDescribeTools]) describe_tools(conversation.tools);
  if (repairs[kEmptyToolList] && conversation.tools.empty()) {
    jinja::Value& variables = conversation.variables;
    variables = with_default(variables.is_none() ? object_of({}) : variables, "tools", jinja::Value::list({}));
  }
}

void replace_developer_role(Messages& messages) {
  const bool is_in_opening =
      std::ranges::find(messages, "developer", &Message::role) < std::ranges::find_if(messages, is_assistants);
  for (Message& message : messages) {
    if (message.role != "developer") continue;
    message.role = "system";
    join_parts(message);
  }
  if (is_in_opening) gather_opening_instructions(messages);
}

void number_call_ids(Messages& messages) {
  std::multimap<std::string, std::string> unanswered;
  int calls = 0;
  for (Message& message : messages) {
    if (!message.calls.empty()) unanswered.clear();
    for (ToolCall& call : message.calls) {
      const std::string numbered = "functions." + call.name + ":" + std::to_string(calls++);
      unanswered.emplace(std::exchange(call.id, numbered), numbered);
    }
    const auto [call, end] = unanswered.equal_range(message.call_id);
    if (message.role == "tool" && call != end) message.call_id = std::move(unanswered.extract(call).mapped());
  }
}

}  // namespace outrider::chat
