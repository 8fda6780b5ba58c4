#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/generation/reply_format.h"
#include "server/service.h"
#include "server/wire/api_error.h"
#include "text/reply/reasoning.h"
#include "text/reply/reply_parser.h"

namespace outrider::server {

struct Job;

// A conversation to continue, whichever API it came through.
struct ChatRequest {
  ServedModel model;
  Request request;
  FieldNames field_names;
  // One for each choice. It may outlive the body. Unless the body has `stream`, it holds a call until that is whole.
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
  std::string prompt_text;
  std::optional<reply::ReasoningRules> reasoning;  // If the reply may have any.
  bool forces_call = false;
  bool names_tool = false;
  ReplyCheck check;  // May be null.
  bool parses_calls = false;
};

// `body` has the shape of a chat completion's. The other chat APIs translate theirs into it.
ChatRequest read_chat_request(const Body& body, const Service& service);

void add_to_job(ChatRequest chat, Job& job);

}  // namespace outrider::server
