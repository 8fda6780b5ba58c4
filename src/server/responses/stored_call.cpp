#include "server/responses/stored_call.h"

#include <utility>

#include "server/wire/api_error.h"

namespace outrider::server {

StoredCall::StoredCall(ResponseStore& store, Settings settings, std::shared_ptr<http::Responder> client)
    : store_(store), settings_(std::move(settings)), client_(std::move(client)) {}

void StoredCall::send(http::Response response) {
  if (response.status != 200) store_.discard(settings_.key);
  if (!is_answered_.exchange(true)) client_->send(std::move(response));
}

void StoredCall::on_disconnect(std::function<void()> callback) {
  const auto abort = [self = shared_from_this(), callback](const std::string& cancelled) {
    callback();
    self->settings_.is_streamed ? self->resume() : self->send(json_response(cancelled));
  };
  if (!store_.start(settings_.key, settings_.in_progress, abort)) return callback();
  if (settings_.is_background) return;
  client_->on_disconnect([&store = store_, key = settings_.key, callback = std::move(callback)] {
    callback();
    store.discard(key);
  });
}

}  // namespace outrider::server
