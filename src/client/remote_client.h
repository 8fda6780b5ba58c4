#pragma once

#include <string>
#include <string_view>

#include "client/client.h"

namespace outrider::client {

// Any server of the OpenAI API.
class RemoteClient final : public Client {
 public:
  // Routes are appended to `url`, such as http://localhost:8000/v1. The key may be empty.
  RemoteClient(std::string url, std::string api_key);

  Reply send(std::string_view route, const std::string& body, const Listener& listener) override;

 private:
  std::string url_;
  std::string api_key_;
};

}  // namespace outrider::client
