#include "models/weights/dummy_tensor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/selection.h"

namespace outrider {

HostTensor dummy_tensor(const std::string& name, std::vector<std::int64_t> shape) {
  if (shape.size() == 1) {
    const std::vector<float> values(shape[0], name.ends_with("bias") ? 0.0F : 1.0F);
    return HostTensor::from_floats(name, std::move(shape), values);
  }
  std::uint64_t key = 0;
  for (const char letter : name) key = noise::advance(key, static_cast<unsigned char>(letter));
  const auto read = [key](std::size_t offset, std::span<std::byte> target) {
    // Four bfloat16 values at a time, of either sign and from 2^-7 to 2^-5.
    const auto word_at = [key](std::size_t index) {
      return (noise::advance(key, index) & 0x80ff80ff80ff80ffULL) | 0x3c003c003c003c00ULL;
    };
    for (std::size_t done = 0; done < target.size();) {
      const std::uint64_t word = word_at((offset + done) / 8);
      const std::size_t skipped = (offset + done) % 8;
      const std::size_t count = std::min(8 - skipped, target.size() - done);
      if (count == 8) {
        std::memcpy(&target[done], &word, 8);
      } else {
        std::memcpy(&target[done], reinterpret_cast<const std::byte*>(&word) + skipped, count);
      }
      done += count;
    }
  };
  return {name, DType::kBFloat16, std::move(shape), read};
}

}  // namespace outrider
