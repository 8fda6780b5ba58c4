#pragma once

#include "text/jinja/budget.h"

namespace outrider::fuzz {

// While it lives, this thread's templates get few steps. A slow input then shows work that no budget counts.
class ShortRenders {
  static constexpr std::size_t kSteps = 50'000;
  jinja::Budget budget_{kSteps};
};

}  // namespace outrider::fuzz
