#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "outrider/request.h"
#include "outrider/tokenizer.h"
#include "server/chat/tools.h"
#include "server/generation/reply_format.h"
#include "server/service.h"
#include "text/chat/conversation.h"
#include "text/reply/formats.h"
#include "text/reply/reasoning.h"
#include "text/reply/token_reader.h"

namespace outrider::server {

class StrictTools;

// How one request's replies are sorted into reasoning, content and calls. It must not outlive the tokenizer.
struct ReplyParsing {
  const reply::CallFormat* call_format = nullptr;
  std::shared_ptr<const reply::CallRules> call_rules;
  std::optional<reply::ReasoningRules> reasoning;
  reply::TokenRules tokens;
  std::shared_ptr<const StrictTools> strict_tools;

  std::unique_ptr<ReplyParser> make_parser() const;
  // Null if any reply will do.
  ReplyCheck make_check() const;
};

// Where a reply begins.
struct ReplyStart {
  const chat::Prompt& prompt;
  const chat::Message* continued;  // Null for a new message.
  bool is_reasoning_asked_for;
};

// Also sets the parameters that the parsers depend on: the grammar of calls, the marks of reasoning, and
// whether special tokens are decoded.
ReplyParsing plan_reply_parsing(const Body& body, const ToolChoice& choice, const ReplyStart& start,
                                const Service& service, const Tokenizer& tokenizer, SamplingParams& params);

}  // namespace outrider::server
