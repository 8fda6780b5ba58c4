#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

// A conversation, whichever API it came through.
namespace outrider::chat {

// Clients and templates disagree on what an earlier turn's reasoning is called.
inline constexpr std::array kReasoningKeys = {"reasoning_content", "thinking", "reasoning"};

struct ToolCall {
  std::string id;
  std::string name;
  jinja::Value arguments;  // An object.
  jinja::Value given;      // As in Message.
};

// One of a message's texts stands for it. Until it is marked, that is a note that it has been left out.
struct ImagePart {
  std::string url;
  std::string field;          // Where it is in the request.
  bool is_from_tool = false;  // Then the note will do, if it cannot be read.
  std::size_t text = 0;
};

struct Message {
  std::string role;
  std::vector<std::string> texts;
  bool has_parts = false;  // Its content was a list, however short.
  std::optional<std::string> reasoning;
  std::vector<ToolCall> calls;
  std::string call_id;  // Of the call that a tool's message answers.
  // The object that it was read from, if that had OpenAI's shape. Templates may read any of its other keys.
  jinja::Value given;
  std::vector<ImagePart> images;

  bool is_instruction() const { return role == "system" || role == "developer"; }
  // Its texts, a line each.
  std::string text() const;
  void add_text(std::string text);
  void add_image(ImagePart image);
  void add_reasoning(std::string_view text);
};

using Messages = std::vector<Message>;

struct Conversation {
  Messages messages;
  jinja::Items tools;  // In OpenAI's shape.
  jinja::Items documents;
  jinja::Value variables;  // None, or an object of further variables for the template.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::optional<std::string> template_source;  // Replaces the model's template.
  std::string content_format = "auto";
  // Jinja that writes `calls` as the reply's parser reads them, for a template that cannot. Empty is Hermes's form.
  std::string_view call_template;
};

struct Prompt {
  std::string text;
  bool has_tool_preamble = false;  // The template shows no tools, so the instructions offer them.
};

// A call's arguments, from their JSON text. Other text than an object, as from a call that was cut off, stays in the
// history for good, so it is wrapped in one rather than refused.
jinja::Value decode_arguments(std::string_view text);

// The arguments of a custom tool's call. The model sees such a tool as a function of one string.
inline constexpr std::string_view kCustomInput = "input";
jinja::Value custom_arguments(std::string_view input);

// Stands for a part of a tool's result that is not text. The model chose the call, so a refusal would leave the user
// with a conversation that cannot go on.
std::string note_on_unreadable(std::string_view type);

// Those that are not empty, with `separator` between them.
std::string join_texts(const std::vector<std::string>& texts, std::string_view separator);

}  // namespace outrider::chat
