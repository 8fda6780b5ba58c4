#pragma once

#include <memory>

#include "server/chat/chat_request.h"
#include "server/wire/json_writer.h"

namespace outrider::server {

// The fields in which a response repeats its request, with the values that were used for those left out.
class RequestEcho {
 public:
  RequestEcho(const Body& body, const ChatRequest& chat);

  void write_fields(JsonWriter& json) const;

 private:
  std::unique_ptr<const Body> given_;
  std::unique_ptr<const Body> defaults_;
};

}  // namespace outrider::server
