#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/http/message.h"
#include "server/responses/response_store.h"

namespace outrider::server {

// Stands between a stored response's generation and its client. To the generation, a cancellation looks like the
// client's leaving, and a client that leaves a background response does not.
class StoredCall final : public http::Responder, public std::enable_shared_from_this<StoredCall> {
 public:
  struct Settings {
    ResponseStore::Key key;
    std::string in_progress;  // The response as it begins.
    bool is_streamed = false;
    bool is_background = false;
  };

  StoredCall(ResponseStore& store, Settings settings, std::shared_ptr<http::Responder> client);

  // Only the first response reaches the client.
  void send(http::Response response) override;
  void resume() override { client_->resume(); }
  void on_disconnect(std::function<void()> callback) override;

 private:
  ResponseStore& store_;
  const Settings settings_;
  const std::shared_ptr<http::Responder> client_;
  std::atomic<bool> is_answered_ = false;
};

}  // namespace outrider::server
