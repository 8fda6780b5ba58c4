#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace outrider::prompts {

inline constexpr std::size_t kLongestEntry = std::size_t{64} << 20;

// A line of text, or a JSON value that may be malformed.
struct Entry {
  std::string_view text;  // Only the beginning of one that is too long.
  std::int64_t line = 0;
  bool is_json = false;
  bool is_too_long = false;
};

// Finds the file's layout and passes on each entry. Text, JSON Lines and a JSON list are streamed, and a file that is
// one JSON object is held whole. Throws Error for a file of another format.
void read_entries(const std::filesystem::path& path, const std::function<void(const Entry&)>& take);

}  // namespace outrider::prompts
