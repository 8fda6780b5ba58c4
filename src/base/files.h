#pragma once

#include <filesystem>
#include <string>

#include "outrider/json.h"

namespace outrider {

// These throw Error naming the file.
std::string read_file(const std::filesystem::path& path);
// Without a leading byte-order mark.
std::string read_text_file(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

}  // namespace outrider
