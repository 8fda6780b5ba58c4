#pragma once

#include <chrono>
#include <set>

#include "engine/images/image_processor.h"
#include "outrider/engine.h"
#include "text/chat/conversation.h"

namespace outrider {

// What the images of all a call's prompts have cost together, which is limited.
struct ImageBudget {
  explicit ImageBudget(std::chrono::seconds download_time = std::chrono::seconds(30))
      : deadline(std::chrono::steady_clock::now() + download_time) {}

  std::chrono::steady_clock::time_point deadline;
  std::int64_t pixels = 0;
  std::int64_t resized_bytes = 0;
  std::set<std::shared_ptr<const ImageTile>> tiles;  // That those bytes are of.
};

// The images of one prompt, from their URLs to their places among its tokens: add them, fill them into the text,
// tokenize that, and place them. With none, the last three change nothing. All throw InvalidRequest.
class PromptImages {
 public:
  // `kwargs` may be null. Only callers with one `scope` can tell from a quick answer what another has sent.
  PromptImages(const Engine& engine, const Json* kwargs, std::string scope,
               std::shared_ptr<ImageBudget> budget = std::make_shared<ImageBudget>());

  // For a prompt that will be truncated or counted.
  void allow_overlong() { may_be_overlong_ = true; }

  // Returns false for one that is optional and cannot be read.
  bool add(const std::string& url, const std::string& field, bool is_optional = false);
  // Adds and marks a conversation's. For a model that reads none, it does nothing.
  void take_from(chat::Messages& messages);

  // Of a conversation that was marked.
  std::string fill_marks(std::string prompt);
  // Of a prompt that has the model's placeholder for each image.
  std::string fill_placeholders(std::string prompt);
  // The same for tokens, which may also have been filled already, as Transformers' processors do.
  std::vector<TokenId> fill_placeholders(std::vector<TokenId> prompt);

  // Gives each tile as many tokens as it has.
  void place(Request& request) const;

 private:
  // Throws Error if this image is at fault, and InvalidRequest if all together are.
  std::shared_ptr<const ProcessedImage> read(const std::string& url, const std::string& field);
  void count_tokens(std::int64_t tokens);
  void count_bytes(const ProcessedImage& image, const std::string& field);
  void append_text(std::string& prompt, std::string_view text);
  void append_image(std::string& prompt, const ProcessedImage& image);
  void require_placeholders(std::size_t count) const;

  const Engine& engine_;
  const ImageProcessor* processor_;
  Settings settings_;
  std::string scope_;
  std::shared_ptr<ImageBudget> budget_;
  bool may_be_overlong_ = false;
  std::vector<std::shared_ptr<const ProcessedImage>> images_;
  int seen_ = 0;
  std::int64_t tokens_ = 0;
  // For each filler in the prompt. One that the user has typed has null.
  std::vector<std::shared_ptr<const ImageTile>> fillers_;
};

// What Transformers' templates make of a conversation that was marked: each image is its placeholder.
std::string marks_as_placeholders(const ImageProcessor& processor, std::string_view prompt);

}  // namespace outrider
