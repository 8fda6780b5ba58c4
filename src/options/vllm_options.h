#pragma once

#include <vector>

#include "outrider/option_table.h"

namespace outrider {

// vLLM's options that cannot change a result here, so that launch scripts may keep them.
std::vector<Option> ignored_vllm_options();
// vLLM's options for features that are lacking. Only their neutral values pass.
std::vector<Option> refused_vllm_options();

}  // namespace outrider
