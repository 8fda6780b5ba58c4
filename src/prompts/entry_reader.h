#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace outrider::prompts {

inline constexpr std::size_t kLongestEntry = std::size_t{64} << 20;

struct Entry {
  enum class Kind : std::uint8_t {
    kText,      // A line.
    kRecord,    // A line of JSON Lines, or an item of a list. It may be malformed.
    kDocument,  // All of the file.
    kTooLong,
  };

  Kind kind;
  std::string_view text;
  std::int64_t line;
};

// Tells the file's layout from its first lines, and passes on each entry unparsed. Throws Error for another format.
void read_entries(const std::filesystem::path& path, const std::function<void(const Entry&)>& take);

}  // namespace outrider::prompts
