#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/chat/chat_request.h"
#include "server/wire/field.h"

namespace outrider::server {

// What another API's request says, in the terms of a chat completion. It must not outlive that request's body. Values
// come with the name of their source, so that an error can name the field as the client spelled it.
struct ChatTranslation {
  struct Call {
    std::string id;
    std::string name;
    std::string arguments;  // JSON text.
  };

  struct Turn {
    std::string role;
    std::vector<std::string> texts;
    std::string reasoning;
    std::vector<Call> calls;
    std::string answered_call;  // With the role "tool".
  };

  struct Function {
    std::string name;
    std::string description;
    std::string parameters;  // JSON text, or empty.
    bool strict = false;
    std::string source;
    std::string parameters_source;
  };

  struct Setting {
    std::variant<bool, int, std::string, std::vector<std::string>> value;
    std::string source;
  };

  struct Schema {
    std::string text;
    std::string source;
  };

  std::span<const std::string_view> own_fields;  // The body's other fields pass through as they are.
  std::string turns_source;
  std::vector<Turn> turns;
  std::vector<Function> functions;
  std::optional<std::string> forced_function;
  std::optional<Schema> schema;
  std::map<std::string, Setting> settings;            // By their names in a chat completion.
  std::map<std::string, Setting> template_variables;  // The request's chat_template_kwargs win over these.
};

// Errors, and the result's `field_names`, speak of the fields of `body`.
ChatRequest read_translated_request(const Body& body, const ChatTranslation& translation, const Service& service);

}  // namespace outrider::server
