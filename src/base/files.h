#pragma once

#include <filesystem>
#include <string>

#include "outrider/json.h"

namespace outrider {

// These throw Error naming the file.
std::string read_file(const std::filesystem::path& path);
// As valid UTF-8, whichever encoding its byte-order mark names.
std::string read_text_file(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

}  // namespace outrider
