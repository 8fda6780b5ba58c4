#include "cli/batch/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace outrider::cli::batch {

std::uint64_t fingerprint(std::string_view bytes, std::uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

}  // namespace outrider::cli::batch
