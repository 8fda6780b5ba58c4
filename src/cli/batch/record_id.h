#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace outrider::cli::batch {

// What a record's `id` says of where it came from: outrider-vVERSION-MODEL-REQUEST-LINE, and perhaps -lenLENGTH.
struct RecordId {
  static constexpr std::string_view kPrefix = "outrider-v";
  static constexpr int kVersion = 2;

  int version = kVersion;
  std::uint64_t model = 0;
  std::uint64_t request = 0;
  std::int64_t line = 0;
  // For an answer that filled the context: --max-model-len, or zero if that was not given.
  std::optional<int> max_model_len;

  // Nothing unless it is of a version that this release knows.
  static std::optional<RecordId> parse(std::string_view text);
  std::string format() const;
};

}  // namespace outrider::cli::batch
