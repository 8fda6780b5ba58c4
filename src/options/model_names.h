#pragma once

#include <string>

#include "options/refusals.h"
#include "outrider/options.h"

// What vLLM's variables make of a model's name.
namespace outrider {

// What the file in VLLM_MODEL_REDIRECT_PATH maps the name to, or else the name. Throws Error for a malformed file.
std::string redirect_model(const std::string& name);

// Throws Error if VLLM_USE_MODELSCOPE says that the id is not the Hugging Face Hub's.
void refuse_id_of_other_hub(const std::string& id);

// Foresees the errors of those two, for the names among the options.
void check_model_names(const EngineOptions& options, Refusals& refusals);

}  // namespace outrider
