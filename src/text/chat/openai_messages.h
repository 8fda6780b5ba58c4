#pragma once

#include <string>

#include "outrider/chat_template.h"
#include "text/chat/conversation.h"

// Reads the parts of a conversation in the shape of OpenAI's chat API. Null is an absent part. All throw
// InvalidRequest.
namespace outrider::chat {

// `field` is the list's name in errors.
Messages read_messages(const Json* messages, const std::string& field = "messages");
jinja::Items read_objects(const Json* list, const std::string& field);
Conversation read_conversation(const ChatInput& input);

}  // namespace outrider::chat
