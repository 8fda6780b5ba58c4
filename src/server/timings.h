#pragma once

#include "server/json_writer.h"
#include "server/reply_format.h"

namespace outrider::server {

// Writes a reply's field `metrics`, which is null if the usage has no timings.
void write_timings(JsonWriter& json, const Usage& usage);

}  // namespace outrider::server
