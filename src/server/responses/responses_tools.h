#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/chat/tools.h"

namespace outrider::server {

// How the client knows a tool, which the model sees as a function. One in a namespace is named NAMESPACE__NAME there.
struct ResponsesTool {
  enum class Kind : std::uint8_t { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string space;
};

// By the name that the model sees.
using ResponsesTools = std::map<std::string, ResponsesTool>;

// The function that stands for a search of tools which the client runs.
inline constexpr const char* kToolSearch = "tool_search";

// Gathers the tools of a request's `tools`, and of the items that load more.
class ResponsesToolList {
 public:
  // A tool replaces any earlier one of its name.
  void add(const Field& list);
  const ResponsesTools& names() const { return names_; }
  // By a body's `tool_choice` and `parallel_tool_calls`.
  ToolChoice choose(const Body& body) const;

 private:
  void add_tool(const Field& tool, const std::string& space);
  void keep(Tool tool, ResponsesTool known_as);
  std::string find_chosen(const Field& choice) const;

  std::vector<Tool> tools_;
  std::map<std::string, std::size_t> places_;
  ResponsesTools names_;
};

// Of an object with `name` and perhaps `namespace`.
std::string function_name_of(const Field& tool);

}  // namespace outrider::server
