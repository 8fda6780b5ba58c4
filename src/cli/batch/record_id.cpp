#include "cli/batch/record_id.h"

#include <fmt/core.h>

#include <charconv>

namespace outrider::cli::batch {

std::optional<RecordId> RecordId::parse(std::string_view text) {
  const auto take = [&](std::string_view prefix, auto& number, int base) {
    if (!text.starts_with(prefix)) return false;
    const auto [end, error] = std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number, base);
    text.remove_prefix(end - text.data());
    return error == std::errc();
  };
  RecordId id;
  const bool is_whole = take(kPrefix, id.version, 10) && take("-", id.model, 16) && take("-", id.request, 16) &&
                        take("-", id.line, 10) && (text.empty() || take("-len", id.max_model_len.emplace(), 10));
  if (!is_whole || id.version < 1 || id.version > kVersion) return std::nullopt;
  return id;
}

std::string RecordId::format() const {
  return fmt::format("{}{}-{:016x}-{:016x}-{}{}", kPrefix, version, model, request, line,
                     max_model_len ? fmt::format("-len{}", *max_model_len) : "");
}

}  // namespace outrider::cli::batch
