#pragma once

#include <chrono>
#include <map>
#include <string>

namespace outrider::server {

struct TraceSettings {
  std::string url;  // Where spans are posted, with the path.
  bool is_grpc = true;
  std::map<std::string, std::string> headers;
  std::string authorities_file;  // Empty is the system's.
  std::map<std::string, std::string> resource;
  std::chrono::duration<double, std::milli> delay{5000};  // The longest that a span waits for others.
};

// From --otlp-traces-endpoint and the OTEL_* variables. Throws Error naming the one at fault.
TraceSettings read_trace_settings(const std::string& endpoint);

}  // namespace outrider::server
