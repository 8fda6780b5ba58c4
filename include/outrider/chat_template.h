#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "outrider/json.h"

namespace outrider {

namespace chat {
struct Conversation;
struct Prompt;
}  // namespace chat

// One conversation to render. The pointers are borrowed, and null where the request has no such part.
struct ChatInput {
  const Json* messages = nullptr;  // In the OpenAI API's shape: content is a string, typed parts or null.
  const Json* tools = nullptr;
  const Json* documents = nullptr;
  const Json* kwargs = nullptr;  // Further template variables, such as enable_thinking.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::optional<std::string> template_source;  // Replaces the model's template for this conversation.
  std::string content_format = "auto";         // Or string or openai, which replace the template's.
  // Jinja that writes `calls` where the template cannot. Empty is Hermes's form.
  std::string_view call_template;
};

// Turns conversations into prompts, as Transformers' apply_chat_template does. A conversation of which the template
// would refuse or drop a part is reshaped first. Safe to call from any thread.
class ChatTemplate {
 public:
  // Reads the templates and special tokens of a tokenizer folder. `replacement` is a path or Jinja source that wins
  // over the folder's. `content_format` is "auto", "string" or "openai". A folder without a template is no error
  // until something is rendered, and takes that of the `fallback` folder if one is given.
  ChatTemplate(const std::filesystem::path& folder, const std::optional<std::string>& replacement,
               const std::string& content_format, const std::filesystem::path& fallback = {});
  ~ChatTemplate();

  // Throws InvalidRequest when the conversation is malformed or the template refuses it.
  std::string render(const ChatInput& input) const;
  // The same for the server, which has read the conversation already.
  chat::Prompt apply(chat::Conversation conversation) const;
  // The Jinja that renders this conversation. Empty if there is none.
  std::string source(const chat::Conversation& conversation) const;

 private:
  struct Impl;
  std::unique_ptr<const Impl> impl_;
};

bool has_chat_template(const std::filesystem::path& folder);

}  // namespace outrider
