#include "server/traces/collector.h"

#include <arpa/inet.h>

#include <cstdint>

#include "base/error.h"
#include "net/http_client.h"

namespace outrider::server {
namespace {

// A byte that says "not compressed", and the length.
void add_grpc_frame(std::string& message) {
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(message.size()));
  message.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  message.insert(0, 1, '\0');
}

}  // namespace

void send_to_collector(const TraceSettings& settings, std::string message, const std::function<bool()>& gives_up) {
  if (settings.is_grpc) add_grpc_frame(message);
  net::HttpRequest request{
      .url = settings.url,
      .method = net::HttpRequest::Method::kPost,
      .headers = {settings.is_grpc ? "Content-Type: application/grpc" : "Content-Type: application/x-protobuf"},
      .body = message,
      .is_plain_http2 = settings.is_grpc && settings.url.starts_with("http:"),
      .authorities_file = settings.authorities_file,
      .total_timeout = std::chrono::seconds(10),
      .is_cancelled = gives_up};
  if (settings.is_grpc) request.headers.emplace_back("TE: trailers");
  for (const auto& [name, value] : settings.headers) request.headers.push_back(fmt::format("{}: {}", name, value));
  if (request.is_plain_http2) request.proxy = "";  // A proxy would be spoken to in HTTP/1.

  // Each batch has a connection of its own, as libcurl 7.88 cannot reuse one that began as HTTP/2.
  const net::HttpResponse response = net::HttpClient().send(request);
  if (response.failure != net::HttpResponse::Failure::kNone) fail("{}", response.cause);
  if (!response.succeeded()) fail("it answered with the HTTP status {}", response.status);
  if (const std::string_view status = response.header("grpc-status"); settings.is_grpc && status != "0")
    fail("its gRPC status is {}", status.empty() ? "missing" : status);
}

}  // namespace outrider::server
