#pragma once

#include "outrider/option_table.h"

namespace outrider::cli {

// Sets --quantization to the most exact format that leaves room for a useful context, and says which. It downloads no
// weights. If none fits, the options stay, so that loading them explains why.
void choose_fitting_format(Configuration& config);

}  // namespace outrider::cli
