#pragma once

#include <string>

#include "outrider/json.h"

namespace outrider {

// A YAML file of options as a JSON object. Throws Error naming the file.
Json read_config_file(const std::string& path);

}  // namespace outrider
