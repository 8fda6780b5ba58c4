#include "server/traces/trace_settings.h"

#include "base/environment_number.h"
#include "base/error.h"
#include "base/host.h"
#include "net/url.h"
#include "server/http/ascii.h"

namespace outrider::server {
namespace {

// The variable for traces alone beats the one for all signals.
std::optional<std::string> exporter_variable(const std::string& name) {
  const std::optional<std::string> own = environment(("OTEL_EXPORTER_OTLP_TRACES_" + name).c_str());
  return own ? own : environment(("OTEL_EXPORTER_OTLP_" + name).c_str());
}

// The message leaves the text out, as it may hold a secret.
std::map<std::string, std::string> parse_pairs(const std::string& list, std::string_view variable) {
  std::map<std::string, std::string> pairs;
  for (const std::string_view item : http::list_items(list)) {
    const std::size_t equals = item.find('=');
    if (equals == 0 || equals == std::string_view::npos ||
        net::unescape_url(item).find_first_of("\r\n") != std::string::npos) {
      fail("{} must have the form name=value,name=value, without line breaks", variable);
    }
    pairs[net::unescape_url(http::trimmed(item.substr(0, equals)))] =
        net::unescape_url(http::trimmed(item.substr(equals + 1)));
  }
  return pairs;
}

// Only OTLP over HTTP has a path, so one implies it.
bool speaks_grpc(bool has_path) {
  const std::string protocol = exporter_variable("PROTOCOL").value_or(has_path ? "http/protobuf" : "grpc");
  if (protocol != "grpc" && protocol != "http/protobuf") {
    fail("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is '{}'; choose grpc or http/protobuf", protocol);
  }
  return protocol == "grpc";
}

void read_endpoint(const std::string& endpoint, TraceSettings& settings) {
  constexpr std::string_view kGrpcScheme = "grpc://";
  std::string address = endpoint.substr(endpoint.starts_with(kGrpcScheme) ? kGrpcScheme.size() : 0);
  if (address.find("://") == std::string::npos) address.insert(0, "http://");
  const std::optional<net::Url> url = net::parse_url(address);
  if (!url) fail("--otlp-traces-endpoint {} is not like grpc://HOST:4317 or http://HOST:4318/v1/traces", endpoint);
  const bool has_path = url->path.size() > 1;
  settings.is_grpc = speaks_grpc(has_path);
  if (settings.is_grpc) {
    settings.url = url->before_path + "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
  } else {
    settings.url = has_path ? address : url->before_path + "/v1/traces";
  }
}

}  // namespace

TraceSettings read_trace_settings(const std::string& endpoint) {
  TraceSettings settings;
  read_endpoint(endpoint, settings);
  settings.headers = parse_pairs(exporter_variable("HEADERS").value_or(""), "OTEL_EXPORTER_OTLP_HEADERS");
  settings.authorities_file = exporter_variable("CERTIFICATE").value_or("");
  settings.resource = parse_pairs(environment("OTEL_RESOURCE_ATTRIBUTES").value_or(""), "OTEL_RESOURCE_ATTRIBUTES");
  if (const auto name = environment("OTEL_SERVICE_NAME")) settings.resource["service.name"] = *name;
  settings.resource.emplace("service.name", "outrider");
  if (const auto delay = environment_number("OTEL_BSP_SCHEDULE_DELAY"))
    settings.delay = decltype(settings.delay)(*delay);
  return settings;
}

}  // namespace outrider::server
