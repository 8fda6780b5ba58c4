#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "outrider/option_table.h"
#include "server/http/server.h"

namespace outrider::server {

std::vector<std::string> served_names(const Configuration& config);

// Loads the model. The result answers every route, whether its requests come from a socket or from this process.
// `on_failure` is as for Engine.
using FailureObserver = std::function<void(const std::string& reason)>;
std::unique_ptr<http::Application> open_api(Configuration config, FailureObserver on_failure = {});

}  // namespace outrider::server
