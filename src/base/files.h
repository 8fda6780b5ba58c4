#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "outrider/json.h"

namespace outrider {

// These throw Error naming the file.
std::string read_file(const std::filesystem::path& path);
// Without a leading byte-order mark.
std::string read_text_file(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

// Throws Error naming `what` for malformed text, or for nesting deeper than kMaxJsonDepth.
inline constexpr int kMaxJsonDepth = 256;
Json parse_json(std::string_view text, std::string_view what);

}  // namespace outrider
