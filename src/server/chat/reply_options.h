#pragma once

#include <string_view>

#include "outrider/option_table.h"

namespace outrider::server {

// Completes the options that say how replies are parsed. A model whose replies make no sense without their parsers gets
// them unless others are named; `architecture` is empty until it is known. Throws Error if the options name no known
// parser, need one, or have marks of reasoning that cannot be used.
void settle_reply_options(ServerOptions& options, std::string_view architecture = {});

// Only checks them.
void check_reply_options(ServerOptions options);

}  // namespace outrider::server
