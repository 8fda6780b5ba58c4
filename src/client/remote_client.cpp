#include "client/remote_client.h"

#include "base/error.h"
#include "client/event_reader.h"
#include "client/transfer.h"

namespace outrider::client {

RemoteClient::RemoteClient(std::string url, std::string api_key) : url_(std::move(url)), api_key_(std::move(api_key)) {
  while (url_.ends_with('/')) url_.pop_back();
  if (api_key_.find_first_of("\r\n") != std::string::npos) fail("the API key has a line break in it");
}

Reply RemoteClient::send(std::string_view route, const std::string& body, const Listener& listener) {
  Reply reply;
  EventReader events;
  const auto receive = [&](const net::HttpResponse& head, std::string_view piece) {
    if (head.header("content-type").starts_with("text/event-stream")) return events.read(piece, listener.on_event);
    reply.body += piece;
  };
  net::HttpRequest request{.url = url_ + std::string(route), .receive = receive, .is_cancelled = listener.cancelled};
  if (!api_key_.empty()) request.headers.push_back("Authorization: Bearer " + api_key_);
  if (!body.empty()) {
    request.method = net::HttpRequest::Method::kPost;
    request.headers.emplace_back("Content-Type: application/json");
    request.body = body;
  }
  const net::HttpResponse response = net::HttpClient().send(request);
  check_connection(response, request.url);
  reply.status = response.status;
  return reply;
}

}  // namespace outrider::client
