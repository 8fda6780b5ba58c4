#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/client.h"

namespace outrider::cli {

struct ConversationOptions {
  bool is_chat = true;  // Otherwise each prompt is continued on its own.
  std::optional<std::string> model_name;
  std::optional<std::string> system_prompt;
  std::optional<int> max_tokens;
  std::map<std::string, double> sampling;  // By the fields of a request.
  std::optional<int> top_k;
  std::optional<std::int64_t> seed;  // Of the first prompt. Each further one takes the next.
  bool stats = false;
};

// Sends prompts, shows their replies, and remembers the turns of a chat.
class Conversation {
 public:
  // Without a model's name, it takes the first that the API lists.
  Conversation(client::Client& client, ConversationOptions options);

  const std::string& model_name() const { return *options_.model_name; }
  bool is_chat() const { return options_.is_chat; }
  void set_system_prompt(std::optional<std::string> text) { options_.system_prompt = std::move(text); }
  bool has_history() const { return !turns_.empty(); }
  void clear() {
    turns_.clear();
    images_.clear();
  }
  // Adds a file or a URL to the next message. Throws Error if it is no image.
  void attach(const std::string& source);

  // Returns false if Ctrl-C stopped the reply. If it throws Error, the history is as it was.
  bool say(const std::string& prompt);

 private:
  struct Turn {
    std::string prompt;
    std::string answer;
    std::vector<std::string> images;
  };

  std::string request_for(const std::string& prompt) const;

  client::Client& client_;
  ConversationOptions options_;
  std::vector<Turn> turns_;
  std::vector<std::string> images_;  // The URLs of those that are attached.
};

}  // namespace outrider::cli
