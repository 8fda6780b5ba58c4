#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/chat/chat_params.h"
#include "server/generation/reply_format.h"
#include "text/reply/reasoning.h"
#include "text/reply/reply_parser.h"

namespace outrider::server {

struct Job;

// A conversation that is ready for the engine, and what it takes to read the reply.
struct ChatRequest {
  ServedModel model;
  Request request;
  FieldNames field_names;
  // One for each choice. It may outlive the body. Unless the body has `stream`, it holds a call until that is whole.
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
  std::string prompt_text;
  std::string role;                                // Of the reply.
  std::string echo;                                // What goes before its content.
  std::optional<reply::ReasoningRules> reasoning;  // If the reply may have any.
  std::set<std::string> custom_tools;
  bool forces_call = false;
  bool names_tool = false;
  bool has_short_call_ids = false;
  ReplyCheck check;  // May be null.
  bool parses_calls = false;
  std::int64_t image_bytes = 0;  // With those of the call's earlier conversations.
};

// `body` is the one that `params` were read from.
ChatRequest prepare_chat(ChatParams params, const Body& body, const Service& service, const Call& call);

void add_to_job(ChatRequest chat, Job& job);

}  // namespace outrider::server
