#pragma once

#include "outrider/option_table.h"

namespace outrider::server {

// Takes the port, loads the model and serves it until SIGINT or SIGTERM. Throws Error if it cannot start.
void serve(Configuration config);

}  // namespace outrider::server
