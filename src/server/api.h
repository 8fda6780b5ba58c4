#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/option_table.h"
#include "server/http/server.h"

namespace outrider::server {

std::vector<std::string> served_names(const Configuration& config);

// Loads the model. The result answers every route, whether its requests come from a socket or from this process.
std::unique_ptr<http::Application> open_api(Configuration config);

}  // namespace outrider::server
