#include "prompts/record.h"

#include <strings.h>

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/trim.h"

namespace outrider::prompts {
namespace {

constexpr std::pair<const char*, const char*> kRoles[] = {
    {"user", "user"},       {"human", "user"},          {"assistant", "assistant"},     {"gpt", "assistant"},
    {"model", "assistant"}, {"chatgpt", "assistant"},   {"bing", "assistant"},          {"bard", "assistant"},
    {"system", "system"},   {"developer", "developer"}, {"function_call", "assistant"}, {"tool", "tool"},
    {"function", "tool"},   {"observation", "tool"}};

// In order of preference. The first few hold one conversation, and a list under any other is a column.
constexpr const char* kPromptKeys[] = {"messages",    "conversations", "conversation", "turns",  "prompt",
                                       "instruction", "question",      "query",        "problem"};
constexpr auto kConversationKeys = std::span(kPromptKeys).first<4>();
// What a row takes from the other columns.
constexpr const char* kCompanionKeys[] = {"input",
                                          "context",
                                          "system",
                                          "system_prompt",
                                          "instructions",
                                          "tools",
                                          "documents",
                                          "chat_template_kwargs",
                                          "add_special_tokens"};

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

bool is_among(std::string_view key, std::span<const char* const> keys) {
  const std::string name(key);
  return std::ranges::any_of(keys, [&](const char* known) { return strcasecmp(known, name.c_str()) == 0; });
}

bool is_blank(std::string_view text) { return trim(text).empty(); }

// An object that has no such key is no record.
bool is_record_key(std::string_view key) {
  constexpr const char* kOtherKeys[] = {"input", "text", "body", "columns"};
  return is_among(key, kPromptKeys) || is_among(key, kOtherKeys);
}

// Whether `key` is a row's number.
bool is_index(std::string_view key) {
  return !key.empty() && key.find_first_not_of("0123456789") == std::string_view::npos;
}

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

bool is_message(const Json& value) {
  return find(value, {"role", "from"}) && find(value, {"content", "value", "text", "tool_calls"});
}

// Null if the speaker is unknown.
const char* role_of(const std::string& speaker) {
  const auto* role =
      std::ranges::find_if(kRoles, [&](const auto& known) { return strcasecmp(known.first, speaker.c_str()) == 0; });
  return role == std::end(kRoles) ? nullptr : role->second;
}

Json read_message(const Json& turn) {
  if (!is_message(turn)) fail("a turn needs `role` and `content`, or `from` and `value`, unlike {:.60}", turn.dump());
  const std::string speaker = text_of(find(turn, {"role", "from"}));
  const char* role = role_of(speaker);
  if (role == nullptr) fail("the role {:.60} is not system, user, assistant or tool", Json(speaker).dump());
  Json message = make_message(role, text_of(find(turn, {"content", "value", "text"})));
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
  for (const char* key : kPromptKeys) {
    if (const Member prompt = find(record, {key}); prompt && !prompt.value->empty()) return prompt;
  }
  for (const char* key : kPromptKeys) {
    if (record.contains(key)) fail("`{}` is {}", key, record[key].is_null() ? "null" : "empty");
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

// Tables often hold a conversation as the text of its JSON.
bool is_encoded_list(const Json& value) {
  if (!value.is_string()) return false;
  const std::string_view text = trim(value.get_ref<const std::string&>());
  return text.starts_with('[') && trim(text.substr(1)).find_first_of("{\"'") == 0;
}

Json read_messages(const Member& prompt, const std::string& context) {
  const Json& value = *prompt.value;
  const bool has_turns = is_among(prompt.key, kConversationKeys);
  if (has_turns && is_encoded_list(value)) {
    const Json turns =
        parse_json(nan_as_null(value.get_ref<const std::string&>()), fmt::format("the text in `{}`", prompt.key));
    return read_messages({prompt.key, &turns}, context);
  }
  if (!value.is_array()) return ask(prompt.key, value, context);
  if (value.empty()) fail("`{}` is empty", prompt.key);
  if (value.front().is_object()) return read_turns(value);
  // Turns without roles, as in MT-Bench: the later ones follow replies that the file lacks.
  return ask(prompt.key, has_turns ? value.front() : value, context);
}

Json read_chat(const Json& row, const Member& prompt) {
  Json messages = read_messages(prompt, context_of(row, prompt.key));
  const std::string system = text_of(find(row, {"system", "system_prompt", "instructions"}));
  if (!is_blank(system) && messages.front()["role"] != "system")
    messages.insert(messages.begin(), make_message("system", system));
  Json chat = Json::object();
  chat["messages"] = std::move(messages);
  if (prompt.key != "messages") return chat;  // Other layouts spell these in ways that templates do not know.
  for (const char* key : {"tools", "documents", "chat_template_kwargs"}) {
    const Member member = find(row, {key});
    if (!member) continue;
    Json value = is_encoded_list(*member.value)
                     ? parse_json(member.value->get_ref<const std::string&>(), fmt::format("the text in `{}`", key))
                     : *member.value;
    if (value.is_structured() && !value.empty()) chat[key] = std::move(value);
  }
  return chat;
}

// The server gives such a prompt to the model as it is, so it often has the template's text already.
Json read_completion(const Json& body, const Member& prompt) {
  Json completion = Json::object();
  completion["prompt"] = ask(prompt.key, *prompt.value, "").front().at("content");
  if (const Member adds = find(body, {"add_special_tokens"}); adds && *adds.value == false)
    completion["add_special_tokens"] = false;
  return completion;
}

Json read_row(const Json& row, bool is_request) {
  if (!row.is_object()) return read_chat(row, {row.is_array() ? "turns" : "prompt", &row});
  const Member prompt = find_prompt(row);
  return is_request && prompt.key == "prompt" ? read_completion(row, prompt) : read_chat(row, prompt);
}

// A column is a list, or as pandas writes it, an object with a member for each row.
const Json& cell(const Json& column, std::size_t row) {
  return column.is_array() ? column[row] : column.get_ref<const Json::object_t&>().data()[row].second;
}

bool have_same_rows(const Json& first, const Json& second) {
  if (first.type() != second.type() || first.size() != second.size()) return false;
  const auto same_key = [](const auto& a, const auto& b) { return a.first == b.first; };
  return first.is_array() ||
         std::ranges::equal(first.get_ref<const Json::object_t&>(), second.get_ref<const Json::object_t&>(), same_key);
}

bool is_column(const Json& record, const Member& prompt) {
  const Json& value = *prompt.value;
  if (!value.is_structured() || value.empty()) return false;
  if (value.is_object()) {
    const auto matches = [&](const Json& other) { return &other != &value && have_same_rows(value, other); };
    return is_index(value.begin().key()) ||
           (!find(value, {"text", "content"}) && std::any_of(record.begin(), record.end(), matches));
  }
  const Json& first = value.front();
  if (first.is_array() || first.is_null()) return true;
  return is_among(prompt.key, kConversationKeys) ? is_encoded_list(first) : first.is_string();
}

using TakeRow = std::function<void(const Json& row, std::size_t number)>;

void split_columns(const Json& table, const Member& prompt, const TakeRow& take) {
  Json row = Json::object();
  std::vector<Member> columns{prompt};
  for (const char* key : kCompanionKeys) {
    const Member member = find(table, {key});
    if (!member || member.value == prompt.value) continue;
    // A list of objects, such as tools, is one value however long it is.
    if (have_same_rows(*prompt.value, *member.value) &&
        !(member.value->is_array() && member.value->front().is_object())) {
      columns.push_back(member);
    } else {
      row[key] = *member.value;
    }
  }
  for (std::size_t i = 0; i < prompt.value->size(); ++i) {
    for (const Member& column : columns) row[std::string(column.key)] = cell(*column.value, i);
    take(row, i + 1);
  }
}

// As pandas writes with orient="split".
void name_cells(const Json& names, const Json& rows, const TakeRow& take) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    Json row = Json::object();
    for (std::size_t j = 0; rows[i].is_array() && j < std::min(names.size(), rows[i].size()); ++j) {
      if (names[j].is_string()) row[names[j].get<std::string>()] = rows[i][j];
    }
    take(rows[i].is_array() ? row : rows[i], i + 1);
  }
}

// The number is 0 if the record is no table.
void split_rows(const Json& record, const TakeRow& take) {
  if (!record.is_object()) return take(record, 0);
  const Member names = find(record, {"columns"});
  const Member rows = find(record, {"data"});
  const auto is_prompt_name = [](const Json& name) {
    return name.is_string() && is_record_key(name.get<std::string>());
  };
  if (names && rows && names.value->is_array() && rows.value->is_array() &&
      std::any_of(names.value->begin(), names.value->end(), is_prompt_name))
    return name_cells(*names.value, *rows.value, take);
  const Member prompt = find_prompt(record);
  if (is_column(record, prompt)) return split_columns(record, prompt, take);
  take(record, 0);
}

bool is_conversation(const Json& value) { return value.is_array() && !value.empty() && is_only_message(value.front()); }

bool has_prompt(const Json& record) {
  bool found = false;
  read_record(record, [&](const Json&) { found = true; }, [](std::string_view) {});
  return found;
}

// The list whose key says that it has the prompts, or else the only list, or else the object, whose keys are then ids.
// Null if the document is one record.
const Json* records_within(const Json& document) {
  constexpr const char* kRemedy = "give the list of prompts the key \"prompts\", or remove the rest";
  if (!document.is_object()) return nullptr;
  const bool is_record = has_prompt(document);
  for (const char* key : {"prompts", "questions", "data", "rows", "train"}) {
    const Member list = find(document, {key});
    if (!list || !list.value->is_array()) continue;
    if (!is_record || list.key == "prompts") return list.value;
    if (!find(document, {"columns"}) && std::any_of(list.value->begin(), list.value->end(), has_prompt))
      fail("it has a prompt, and more in `{}`; {}", key, kRemedy);
  }
  if (is_record) return nullptr;
  std::vector<const Json*> lists;
  bool has_records = false;
  for (const auto& [key, value] : document.get_ref<const Json::object_t&>()) {
    if (value.is_array() && !is_conversation(value)) {
      lists.push_back(&value);
    } else {
      has_records |= !is_record_key(key) && (value.is_structured() || is_index(key)) && has_prompt(value);
    }
  }
  if (lists.size() + (has_records ? 1 : 0) > 1) fail("it holds several lists, or records beside one; {}", kRemedy);
  return !lists.empty() ? lists.front() : has_records ? &document : nullptr;
}

}  // namespace

void read_record(const Json& record, const Keep& keep, const Skip& skip) {
  const Member body = find(record, {"body"});
  const bool is_request = body && body.value->is_object();
  try {
    split_rows(is_request ? *body.value : record, [&](const Json& row, std::size_t number) {
      try {
        keep(read_row(row, is_request));
      } catch (const Error& error) {
        skip(number == 0 ? error.what() : fmt::format("row {}: {}", number, error.what()));
      }
    });
  } catch (const Error& error) {
    skip(error.what());
  }
}

void read_document(const Json& document, const Keep& keep, const Skip& skip) {
  const Json* records = records_within(document);
  if (records == nullptr) return read_record(document, keep, skip);
  for (const auto& member : records->items()) {
    const std::string name = records->is_object() ? member.key() : std::to_string(std::stoul(member.key()) + 1);
    const auto skip_record = [&](std::string_view cause) { skip(fmt::format("record {:.60}: {}", name, cause)); };
    if (records->is_object() && !member.value().is_structured() && !is_index(name)) {
      skip_record("it may be a title or a version; write a prompt as {\"prompt\": ...}");
    } else {
      read_record(member.value(), keep, skip_record);
    }
  }
}

bool is_only_message(const Json& value) {
  if (!is_message(value)) return false;
  const Json& speaker = *find(value, {"role", "from"}).value;
  const auto has = [&](const char* key) { return static_cast<bool>(find(value, {key})); };
  return speaker.is_string() && role_of(speaker.get<std::string>()) != nullptr &&
         std::ranges::none_of(kPromptKeys, has);
}

}  // namespace outrider::prompts
