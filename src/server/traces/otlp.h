#pragma once

#include <map>
#include <span>
#include <string>

#include "server/traces/span.h"

namespace outrider::server {

// OpenTelemetry's ExportTraceServiceRequest, as a protocol buffer. `resource` describes this process.
std::string encode_spans(const std::map<std::string, std::string>& resource, std::span<const Span> spans);

}  // namespace outrider::server
