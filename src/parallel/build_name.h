#pragma once

namespace outrider::parallel {

// The release, and a digest of the sources that a rank runs. Commands have the layout of memory, and each rank works
// out its own part in an exchange, so all processes must agree on it. They may be compiled separately.
const char* build_name();

}  // namespace outrider::parallel
