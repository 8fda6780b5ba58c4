#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "checkpoint/input_file.h"

namespace outrider {

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

using RangeMap = std::map<std::string, ByteRange, std::less<>>;

// Where each member of an uncompressed zip archive lies in the file. Throws Error for any other archive.
RangeMap read_zip_directory(const InputFile& file);

}  // namespace outrider
