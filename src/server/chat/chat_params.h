#pragma once

#include <optional>
#include <string>

#include "engine/images/prompt_images.h"
#include "outrider/request.h"
#include "server/chat/tools.h"
#include "server/openai/structured_request.h"
#include "server/service.h"
#include "server/wire/api_error.h"
#include "text/chat/conversation.h"

namespace outrider::server {

// A conversation to continue, and how. Chat completions, Responses and Messages each read their body into one.
struct ChatParams {
  ServedModel model;
  chat::Conversation conversation;  // Its tools and variables follow from the members below.
  ToolChoice tools;
  Request request;                   // All but the prompt.
  std::optional<DemandedForm> form;  // From a field of the API's own.
  bool fits_by_truncation = false;
  std::optional<std::string> reasoning_effort;
  std::optional<bool> enable_thinking;  // Otherwise it follows from the effort.
  bool expects_reasoning = false;       // By a field that the template does not see.
  std::optional<std::string> verbosity;
  FieldNames field_names;
  std::shared_ptr<ImageBudget> image_budget = std::make_shared<ImageBudget>();
};

// Reads the fields of a chat completion that the other APIs take too: all but its messages, tools and logprobs.
ChatParams read_chat_params(const Body& body, const Service& service);

// For the APIs whose reply is one choice of text and calls. Refuses the fields that ask for more.
void refuse_what_only_chat_returns(const Body& body);

// These do nothing for an absent field.
void read_max_tokens(const Field& field, int least, ChatParams& params);
void read_reasoning_effort(const Field& field, ChatParams& params);

// Throws InvalidRequest if an API's own field and the chat completion's for the same thing disagree.
void refuse_conflict(const Field& own, const Field& chat);

// Makes the last message the beginning of the reply.
void continue_final_message(ChatParams& params);

}  // namespace outrider::server
