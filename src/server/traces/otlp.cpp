#include "server/traces/otlp.h"

#include <protozero/pbf_writer.hpp>

#include "outrider/engine.h"
#include "text/tokenizer/unicode.h"

namespace outrider::server {
namespace {

using protozero::pbf_writer;

// The numbers of fields, from opentelemetry/proto.
namespace field {
constexpr int kResourceSpans = 1;                                    // Of the request.
constexpr int kResource = 1, kScopeSpans = 2;                        // Of ResourceSpans.
constexpr int kResourceAttributes = 1;                               // Of Resource.
constexpr int kScope = 1, kSpans = 2;                                // Of ScopeSpans.
constexpr int kScopeName = 1, kScopeVersion = 2;                     // Of InstrumentationScope.
constexpr int kTraceId = 1, kSpanId = 2, kState = 3, kParentId = 4;  // Of Span.
constexpr int kName = 5, kKind = 6, kStart = 7, kEnd = 8;            // Of Span.
constexpr int kAttributes = 9, kStatus = 15;                         // Of Span.
constexpr int kCode = 3;                                             // Of Status.
constexpr int kKey = 1, kValue = 2;                                  // Of KeyValue.
constexpr int kString = 1, kInteger = 3, kDouble = 4;                // Of AnyValue.
}  // namespace field

constexpr int kServerKind = 2;
constexpr int kErrorCode = 2;

// A collector drops the whole batch for one string that is not UTF-8.
void write_text(pbf_writer& out, int number, std::string_view text) {
  out.add_string(number, tokenization::repair_utf8(text));
}

void write_attribute(pbf_writer out, const Attribute& attribute) {
  write_text(out, field::kKey, attribute.name);
  pbf_writer value(out, field::kValue);
  if (const auto* integer = std::get_if<int>(&attribute.value)) value.add_int64(field::kInteger, *integer);
  if (const auto* number = std::get_if<double>(&attribute.value)) value.add_double(field::kDouble, *number);
  if (const auto* text = std::get_if<std::string>(&attribute.value)) write_text(value, field::kString, *text);
}

void write_span(pbf_writer out, const Span& span) {
  const auto to_unix = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  out.add_bytes(field::kTraceId, span.context.trace_id);
  out.add_bytes(field::kSpanId, random_span_id());
  write_text(out, field::kState, span.context.state);
  out.add_bytes(field::kParentId, span.context.parent_id);
  write_text(out, field::kName, span.name);
  out.add_enum(field::kKind, kServerKind);
  out.add_fixed64(field::kStart, std::chrono::nanoseconds(span.began.time_since_epoch() + to_unix).count());
  out.add_fixed64(field::kEnd, std::chrono::nanoseconds(span.ended.time_since_epoch() + to_unix).count());
  for (const Attribute& attribute : span.attributes) write_attribute({out, field::kAttributes}, attribute);
  if (span.failed) pbf_writer(out, field::kStatus).add_enum(field::kCode, kErrorCode);
}

void write_resource(pbf_writer out, const std::map<std::string, std::string>& resource) {
  for (const auto& [name, value] : resource) write_attribute({out, field::kResourceAttributes}, {name, value});
}

void write_scope(pbf_writer out) {
  write_text(out, field::kScopeName, "outrider");
  write_text(out, field::kScopeVersion, version());
}

// A writer ends its message when it is destroyed.
void write_resource_spans(pbf_writer out, const std::map<std::string, std::string>& resource,
                          std::span<const Span> spans) {
  write_resource({out, field::kResource}, resource);
  pbf_writer scope_spans(out, field::kScopeSpans);
  write_scope({scope_spans, field::kScope});
  for (const Span& span : spans) write_span({scope_spans, field::kSpans}, span);
}

}  // namespace

std::string encode_spans(const std::map<std::string, std::string>& resource, std::span<const Span> spans) {
  std::string message;
  pbf_writer request(message);
  write_resource_spans({request, field::kResourceSpans}, resource, spans);
  return message;
}

}  // namespace outrider::server
