#pragma once

#include <string>

namespace outrider::server {

// The process_* metrics that Prometheus's clients export, in its text format.
std::string scrape_process();

}  // namespace outrider::server
