#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "server/http/message.h"

namespace outrider::server {

// The trace that a request is part of. Ids are raw bytes.
struct TraceContext {
  std::string trace_id;
  std::string parent_id;  // Empty if the request begins the trace.
  std::string state;
  bool is_sampled = true;
};

// From the W3C headers traceparent and tracestate. Without valid ones, it begins a trace.
TraceContext read_trace_context(const http::Request& request);
std::string random_span_id();

struct Attribute {
  std::string_view name;
  std::variant<int, double, std::string> value;
};

// A server's span. Its names must be constants.
struct Span {
  std::string_view name;
  TraceContext context;
  std::chrono::steady_clock::time_point began;
  std::chrono::steady_clock::time_point ended;
  bool failed = false;
  std::vector<Attribute> attributes;
};

}  // namespace outrider::server
