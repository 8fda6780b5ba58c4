#include "engine/images/prompt_images.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "text/chat/image_marks.h"

namespace outrider {
namespace {

constexpr std::int64_t kMostResizedBytes = std::int64_t{1536} << 20;
constexpr std::int64_t kMostDecodedPixels = 1'000'000'000;

// The text around an image's placeholder, which the template has written before the mark. If it has not, as where it
// takes only strings, the placeholder is added.
std::pair<std::string, std::string> around_placeholder(const ImageTokens& tokens, std::string_view before_mark) {
  const std::string whole = tokens.before + tokens.placeholder + tokens.after;
  const std::string_view trimmed = before_mark.substr(0, before_mark.find_last_not_of(" \n") + 1);
  if (!trimmed.ends_with(whole)) return {std::string(before_mark) + tokens.before, tokens.after};
  const std::size_t end = trimmed.size() - tokens.after.size();
  return {std::string(before_mark.substr(0, end - tokens.placeholder.size())), std::string(before_mark.substr(end))};
}

std::size_t occurrences(std::string_view text, std::string_view piece) {
  std::size_t count = 0;
  for (std::size_t at = text.find(piece); at != std::string_view::npos; at = text.find(piece, at + piece.size()))
    ++count;
  return count;
}

}  // namespace

PromptImages::PromptImages(const Engine& engine, const Json* kwargs, std::string scope,
                           std::shared_ptr<ImageBudget> budget)
    : engine_(engine),
      processor_(engine.image_processor()),
      settings_(processor_ != nullptr ? processor_->settings_with(kwargs) : Settings()),
      scope_(std::move(scope)),
      budget_(std::move(budget)) {}

void PromptImages::count_tokens(std::int64_t tokens) {
  const int context = engine_.info().max_model_len;
  if ((tokens_ += tokens) < context || may_be_overlong_) return;
  throw PromptTooLong(
      "prompt",
      fmt::format("This model's maximum context length is {} tokens. However, your request has at least "
                  "{} input tokens in its images. Please send fewer or smaller ones.",
                  context, tokens_),
      {tokens_, context});
}

void PromptImages::count_bytes(const ProcessedImage& image, const std::string& field) {
  for (const auto& tile : image.tiles) {
    if (budget_->tiles.insert(tile).second && (budget_->resized_bytes += std::ssize(tile->patches)) > kMostResizedBytes)
      reject(field, "The resized images of one request may take {} MiB; send fewer", kMostResizedBytes >> 20);
  }
}

std::shared_ptr<const ProcessedImage> PromptImages::read(const std::string& url, const std::string& field) {
  if (++seen_ > processor_->most_images())
    reject(field, "A prompt may have {} image(s); send fewer, or raise --limit-mm-per-prompt",
           processor_->most_images());
  const std::string bytes = media::read_url(url, processor_->access(), budget_->deadline);
  const media::ImageFile file(bytes);
  const ImageLayout layout = processor_->lay_out(settings_, file.size());
  count_tokens(processor_->count_tokens(layout));

  std::string recipe = settings_.json().at("resample").dump();
  for (const media::Size size : layout.resizes) recipe += fmt::format(" {}x{}", size.width, size.height);
  for (const auto& [box, size] : layout.tiles)
    recipe += fmt::format(" {},{}:{}x{}", box.left, box.top, size.width, size.height);
  const ImageDigest key = digest_of({scope_, recipe, bytes});
  if (std::shared_ptr<const ProcessedImage> known = processor_->recall(key)) return known;
  if ((budget_->pixels += layout.most_pixels(file.size())) > kMostDecodedPixels)
    reject(field, "A request's images may have a billion pixels together; scale them down");
  auto image = std::make_shared<const ProcessedImage>(processor_->process(file, settings_, layout));
  processor_->remember(key, image);
  return image;
}

bool PromptImages::add(const std::string& url, const std::string& field, bool is_optional) {
  if (processor_ == nullptr)
    reject(field, "{} is an image, but this model is served for text only; leave it out", field);
  try {
    images_.push_back(read(url, field));
    count_bytes(*images_.back(), field);
    return true;
  } catch (const InvalidRequest&) {
    throw;
  } catch (const Error& error) {
    if (!is_optional) reject(field, "The image in {} cannot be read: {}", field, error.what());
    log::debug("The image in {} is left out: {}", field, error.what());
    return false;
  }
}

void PromptImages::take_from(chat::Messages& messages) {
  if (processor_ == nullptr) return;
  chat::mark_images(messages,
                    [&](const chat::ImagePart& image) { return add(image.url, image.field, image.is_from_tool); });
}

void PromptImages::append_text(std::string& prompt, std::string_view text) {
  fillers_.resize(fillers_.size() + occurrences(text, processor_->tokens().filler));
  prompt += text;
}

void PromptImages::append_image(std::string& prompt, const ProcessedImage& image) {
  fillers_.insert(fillers_.end(), image.tiles.begin(), image.tiles.end());
  prompt += image.text;
}

std::string PromptImages::fill_marks(std::string prompt) {
  if (images_.empty()) return prompt;
  std::string filled;
  std::vector<bool> is_shown(images_.size());
  const std::string_view rest = chat::for_each_image_mark(prompt, [&](std::string_view text, std::size_t number) {
    if (number >= images_.size() || is_shown[number]) reject("messages", "the chat template repeats an image");
    is_shown[number] = true;
    const auto [before, after] = around_placeholder(processor_->tokens(), text);
    append_text(filled, before);
    append_image(filled, *images_[number]);
    append_text(filled, after);
  });
  append_text(filled, rest);
  return filled;
}

void PromptImages::require_placeholders(std::size_t count) const {
  if (count == images_.size()) return;
  const ImageTokens& tokens = processor_->tokens();
  reject("prompt", "The prompt has {} placeholder(s) for {} image(s). Write {}{}{} for each.", count, images_.size(),
         tokens.before, tokens.placeholder, tokens.after);
}

std::string PromptImages::fill_placeholders(std::string prompt) {
  if (images_.empty()) return prompt;
  const std::string& placeholder = processor_->tokens().placeholder;
  require_placeholders(occurrences(prompt, placeholder));
  std::string filled;
  std::string_view rest = prompt;
  for (const auto& image : images_) {
    const std::size_t at = rest.find(placeholder);
    append_text(filled, rest.substr(0, at));
    append_image(filled, *image);
    rest.remove_prefix(at + placeholder.size());
  }
  append_text(filled, rest);
  return filled;
}

std::vector<TokenId> PromptImages::fill_placeholders(std::vector<TokenId> prompt) {
  if (images_.empty()) return prompt;
  const Tokenizer& tokenizer = engine_.tokenizer();
  const TokenId filler = processor_->tokens().filler_id;
  for (const auto& image : images_) fillers_.insert(fillers_.end(), image->tiles.begin(), image->tiles.end());
  std::vector<TokenId> filled;
  if (std::ranges::count(prompt, filler) == tokens_) {
    std::ranges::unique_copy(prompt, std::back_inserter(filled),
                             [&](TokenId a, TokenId b) { return a == filler && b == filler; });
    return filled;
  }
  const TokenId placeholder = tokenizer.find(processor_->tokens().placeholder).value();
  require_placeholders(std::ranges::count(prompt, placeholder));
  for (auto image = images_.begin(); const TokenId token : prompt)
    std::ranges::copy(token == placeholder ? tokenizer.encode((*image++)->text, false) : std::vector{token},
                      std::back_inserter(filled));
  return filled;
}

void PromptImages::place(Request& request) const {
  if (images_.empty()) return;
  const TokenId filler = processor_->tokens().filler_id;
  if (std::ranges::count(request.prompt, filler) != std::ssize(fillers_))
    reject("prompt", "The prompt's tokens {} do not match its images.", processor_->tokens().filler);
  auto next = fillers_.begin();
  for (const TokenId token : std::exchange(request.prompt, {})) {
    const std::shared_ptr<const ImageTile> tile = token == filler ? *next++ : nullptr;
    if (tile) request.images.push_back({static_cast<int>(request.prompt.size()), tile});
    request.prompt.insert(request.prompt.end(), tile ? tile->tokens() : 1, token);
  }
}

std::string marks_as_placeholders(const ImageProcessor& processor, std::string_view prompt) {
  std::string plain;
  const std::string_view rest = chat::for_each_image_mark(prompt, [&](std::string_view text, std::size_t /*number*/) {
    const auto [before, after] = around_placeholder(processor.tokens(), text);
    plain += before + processor.tokens().placeholder + after;
  });
  return plain += rest;
}

}  // namespace outrider
