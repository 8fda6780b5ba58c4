#pragma once

#include <cstddef>

#include "cli/batch/input.h"
#include "cli/batch/journal.h"
#include "cli/batch/model_identity.h"

namespace outrider::cli::batch {

// Gives a record to every request that lacks one, and returns how many of those are errors. The model is loaded only
// if a request needs it. Throws Interrupted on SIGINT or SIGTERM.
std::size_t run(const Input& input, Journal& journal, ModelIdentity& model, bool serves_metrics);

}  // namespace outrider::cli::batch
