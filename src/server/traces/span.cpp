#include "server/traces/span.h"

#include <charconv>
#include <optional>
#include <random>

namespace outrider::server {
namespace {

constexpr std::size_t kTraceIdBytes = 16;
constexpr std::size_t kSpanIdBytes = 8;
constexpr std::size_t kLongestState = 512;

std::string random_bytes(std::size_t count) {
  thread_local std::mt19937_64 generator = [] {
    std::random_device source;
    std::seed_seq seed{source(), source(), source(), source()};
    return std::mt19937_64(seed);
  }();
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(generator());
  return bytes;
}

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    unsigned byte = 0;
    std::from_chars(digits.data() + i, digits.data() + i + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

bool is_zero(std::string_view id) { return id.find_first_not_of('\0') == std::string_view::npos; }

// A version, a trace, a parent and flags. A later version may add fields.
bool has_traceparent_form(std::string_view header) {
  constexpr std::string_view kForm = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  if (header.size() < kForm.size() || header.starts_with("ff")) return false;
  if (header.size() > kForm.size() && (header.starts_with("00") || header[kForm.size()] != '-')) return false;
  for (std::size_t i = 0; i < kForm.size(); ++i) {
    const std::string_view allowed = kForm[i] == '-' ? "-" : "0123456789abcdef";
    if (allowed.find(header[i]) == std::string_view::npos) return false;
  }
  return true;
}

std::optional<TraceContext> parse_traceparent(std::string_view header) {
  if (!has_traceparent_form(header)) return std::nullopt;
  TraceContext context{.trace_id = from_hex(header.substr(3, 2 * kTraceIdBytes)),
                       .parent_id = from_hex(header.substr(36, 2 * kSpanIdBytes)),
                       .is_sampled = (from_hex(header.substr(53, 2)).front() & 1) != 0};
  if (is_zero(context.trace_id) || is_zero(context.parent_id)) return std::nullopt;
  return context;
}

}  // namespace

TraceContext read_trace_context(const http::Request& request) {
  std::optional<TraceContext> context = parse_traceparent(request.header("traceparent"));
  if (!context) return {.trace_id = random_bytes(kTraceIdBytes)};
  if (const std::string_view state = request.header("tracestate"); state.size() <= kLongestState)
    context->state = state;
  return *context;
}

std::string random_span_id() { return random_bytes(kSpanIdBytes); }

}  // namespace outrider::server
