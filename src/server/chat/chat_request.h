#pragma once

#include <functional>
#include <memory>

#include "server/api_error.h"
#include "server/service.h"
#include "text/reply/reply_parser.h"

namespace outrider::server {

// A conversation to continue, whichever API it came through.
struct ChatRequest {
  ServedModel model;
  Request request;
  FieldNames field_names;
  std::function<std::unique_ptr<ReplyParser>()> make_parser;  // One for each choice. It may outlive the body.
};

// `body` has the shape of a chat completion's. The other chat APIs translate theirs into it.
ChatRequest read_chat_request(const Body& body, const Service& service);

}  // namespace outrider::server
