#include "fuzz/harness.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/temporary_folder.h"

namespace outrider::fuzz {

void require(bool is_kept, std::string_view promise) {
  if (is_kept) return;
  // Not on standard error, which scripts/fuzz closes to silence the log.
  fmt::print("Broken promise: {}\n", promise);
  std::fflush(stdout);
  std::abort();
}

std::vector<std::string_view> split_parts(std::string_view input, std::size_t count) {
  std::vector<std::string_view> parts;
  while (parts.size() + 1 < count) {
    parts.push_back(input.substr(0, input.find(kPartSeparator)));
    input.remove_prefix(std::min(parts.back().size() + 1, input.size()));
  }
  parts.push_back(input);
  return parts;
}

const std::filesystem::path& folder() {
  static const TemporaryFolder kFolder;
  return kFolder.path();
}

std::filesystem::path put_file(const std::string& name, std::string_view content) {
  std::filesystem::path path = folder() / name;
  std::filesystem::remove(path);
  if (!content.empty()) std::ofstream(path) << content;
  return path;
}

}  // namespace outrider::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace outrider;
  // For the test of the seeds, which would be poor ones if they were refused.
  static const bool kMustAccept = std::getenv("OUTRIDER_FUZZ_MUST_ACCEPT") != nullptr;
  log::set_level("error");
  try {
    fuzz::run({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    fuzz::require(!kMustAccept, fmt::format("a seed is accepted, but: {}", error.what()));
  }
  return 0;
}
