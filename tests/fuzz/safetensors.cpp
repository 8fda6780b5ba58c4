// The input is a whole file, or only a JSON header, which then gets its length and some data.
#include <cstdint>

#include "fuzz/tensors.h"

namespace outrider::fuzz {
namespace {

std::string file_with_header(std::string_view header) {
  constexpr std::size_t kDataBytes = 256;
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(kDataBytes, '\x7b');
}

}  // namespace

void run(std::string_view input) {
  const std::string file = input.starts_with('{') ? file_with_header(input) : std::string(input);
  read_all(open_weight_file(put_file("model.safetensors", file)));
}

}  // namespace outrider::fuzz
