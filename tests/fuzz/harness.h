#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::fuzz {

// Each fuzzer defines this. Error is a correct refusal, and any other exception is a finding.
void run(std::string_view input);

// Ends the process, with a finding, unless the promise is kept.
void require(bool is_kept, std::string_view promise);

// An input may be several texts with this between them.
inline constexpr char kPartSeparator = '\f';
// Always `count` parts. Missing ones are empty, and the last has all the rest.
std::vector<std::string_view> split_parts(std::string_view input, std::size_t count);

// A folder that lasts as long as the process.
const std::filesystem::path& folder();
// Empty content removes the file.
std::filesystem::path put_file(const std::string& name, std::string_view content);

}  // namespace outrider::fuzz
