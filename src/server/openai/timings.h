#pragma once

#include "server/generation/reply_format.h"
#include "server/wire/json_writer.h"

namespace outrider::server {

// Writes a reply's field `metrics`, which is null if the usage has no timings.
void write_timings(JsonWriter& json, const Usage& usage);

}  // namespace outrider::server
