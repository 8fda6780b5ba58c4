#include "server/chat/call_ids.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>

namespace outrider::server {
namespace {

constexpr std::size_t kShortSize = 9;
constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

std::string short_id_of(std::uint64_t number) {
  std::string id;
  for (; id.size() < kShortSize; number /= kAlphabet.size()) id += kAlphabet[number % kAlphabet.size()];
  return id;
}

}  // namespace

std::string new_call_id(bool is_short) {
  thread_local std::random_device source;
  const std::uint64_t number = std::uniform_int_distribution<std::uint64_t>()(source);
  return is_short ? short_id_of(number) : fmt::format("chatcmpl-tool-{:016x}", number);
}

std::string as_short_call_id(std::string_view id) {
  const bool is_short = id.size() == kShortSize && id.find_first_not_of(kAlphabet) == std::string_view::npos;
  return is_short ? std::string(id) : short_id_of(std::hash<std::string_view>()(id));
}

}  // namespace outrider::server
