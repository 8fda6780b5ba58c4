#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/wire/field.h"
#include "text/jinja/value.h"

// The tools of a request, whichever API it came through.
namespace outrider::server {

// The model sees every tool as a function.
struct Tool {
  std::string name;
  jinja::Value definition;                 // What the chat template gets.
  std::shared_ptr<const Json> parameters;  // The schema that calls are held to. It may be null.
  std::string parameters_field;            // For errors to name.
  bool is_strict = false;
  bool is_custom = false;  // It takes free text, which is the function's one argument.
};

// `parameters` may be absent.
Tool function_tool(std::string name, const std::string& description, const Field& parameters, bool is_strict);
// `grammar` is absent, or has a `syntax` and a `definition` that the text must fit.
Tool custom_tool(std::string name, const std::string& description, const Field& grammar);

// A custom tool's text, from the arguments that the model wrote. Arguments of another form are the text themselves.
std::string custom_input_of(const std::string& arguments);

// The value of a tool's `name`, which must not be empty.
std::string read_tool_name(const Field& name);

// For a tool of a type that this server does not know. One that is built into another provider's models or run by its
// servers has no schema, and is left out so that the others can still be used. Any other is a mistake, and refused.
void leave_out_built_in(const Field& tool);

struct ToolChoice {
  enum class Mode : std::uint8_t { kNone, kAuto, kRequired, kNamed };

  Mode mode = Mode::kNone;
  std::vector<Tool> tools;     // Those that may be called.
  jinja::Items shown;          // The definitions for the prompt.
  bool is_restricted = false;  // By `allowed_tools`.
  bool parallel = true;

  bool is_forced() const { return mode == Mode::kRequired || mode == Mode::kNamed; }
};

// Of "none", "auto" or "required". Absent is "auto".
ToolChoice::Mode read_tool_mode(const Field& mode);

// These throw InvalidRequest for a choice that the tools cannot meet.
ToolChoice choose_among(std::vector<Tool> tools, ToolChoice::Mode mode);
// The others are hidden.
ToolChoice choose_among_allowed(std::vector<Tool> tools, ToolChoice::Mode mode, const std::set<std::string>& allowed);
// The others are still shown, so that the prompt stays cached.
ToolChoice choose_named(std::vector<Tool> tools, const std::string& name);

}  // namespace outrider::server
