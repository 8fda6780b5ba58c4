#pragma once

#include "outrider/option_table.h"

namespace outrider::server {

// Takes the port, loads the model and serves it until SIGINT or SIGTERM. Throws Error if it cannot start.
void serve(Configuration config);

// Throws the Error that `serve` would for these options, without taking the port or loading the model.
void check_options(const ServerOptions& options);

}  // namespace outrider::server
