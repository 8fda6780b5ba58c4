#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/wire/field.h"

namespace outrider::server {

// One of a request's `tools`. It must not outlive the body.
struct Tool {
  std::string name;
  Field definition;
  Field parameters;
};

struct ToolChoice {
  enum class Mode : std::uint8_t { kNone, kAuto, kRequired, kNamed };

  Mode mode = Mode::kNone;
  std::vector<Tool> tools;     // Those that may be called.
  bool is_restricted = false;  // By `allowed_tools`.
  bool parallel = true;

  bool is_forced() const { return mode == Mode::kRequired || mode == Mode::kNamed; }
};

// From `tools`, `tool_choice` and `parallel_tool_calls`.
ToolChoice read_tool_choice(const Body& body);

}  // namespace outrider::server
