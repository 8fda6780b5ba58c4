#pragma once

#include <functional>
#include <string>

#include "server/traces/trace_settings.h"

namespace outrider::server {

// Posts an encoded batch, by gRPC or HTTP. Throws Error with the cause unless the collector accepts it. `gives_up` is
// asked several times a second.
void send_to_collector(const TraceSettings& settings, std::string message, const std::function<bool()>& gives_up);

}  // namespace outrider::server
