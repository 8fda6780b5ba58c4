#pragma once

#include "outrider/engine.h"
#include "outrider/option_table.h"

namespace outrider::server {

// Completes the options that say how replies are parsed, as far as they decide that themselves. Throws Error if they
// name no known parser, or have marks of reasoning that cannot be used.
void settle_reply_options(ServerOptions& options);
// Also chooses the parsers that they leave open from the model, and logs those.
void settle_reply_options(ServerOptions& options, const Engine& engine);

// Only checks them.
void check_reply_options(ServerOptions options);

}  // namespace outrider::server
