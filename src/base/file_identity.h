#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace outrider {

// Files by the part that each plays, such as "config.json".
using NamedFiles = std::map<std::string, std::filesystem::path>;

// Of the parts' names and of every byte, which all cores read. Users' files store it, so it is the same on every
// machine and in every release. Throws Error for a file that cannot be read.
std::uint64_t hash_contents(const NamedFiles& files);

// Reads no contents. It changes when a file is written to, but also when it is only touched or moved.
std::uint64_t stamp_files(const NamedFiles& files);

}  // namespace outrider
