#include "client/remote_client.h"

#include "base/error.h"
#include "client/curl_request.h"
#include "client/event_reader.h"

namespace outrider::client {

RemoteClient::RemoteClient(std::string url, std::string api_key) : url_(std::move(url)), api_key_(std::move(api_key)) {
  while (url_.ends_with('/')) url_.pop_back();
  if (api_key_.find_first_of("\r\n") != std::string::npos) fail("the API key has a line break in it");
}

Reply RemoteClient::send(std::string_view route, const std::string& body, const Listener& listener) {
  CurlRequest request(url_ + std::string(route));
  if (!api_key_.empty()) request.add_header("Authorization: Bearer " + api_key_);
  if (!body.empty()) {
    request.add_header("Content-Type: application/json");
    request.set(CURLOPT_POSTFIELDS, body.c_str());
  }
  Reply reply;
  EventReader events;
  const auto receive = [&](std::string_view piece) {
    if (request.content_type().starts_with("text/event-stream")) return events.read(piece, listener.on_event);
    reply.body += piece;
  };
  if (request.perform(receive, listener.cancelled)) reply.status = request.status();
  return reply;
}

}  // namespace outrider::client
