#include "text/chat/image_marks.h"

#include <charconv>
#include <random>
#include <utility>

#include "base/error.h"

namespace outrider::chat {
namespace {

constexpr std::size_t kMarkDigits = 7;

// Digits come through a template's escaping and changes of case.
const std::string& mark_start() {
  static const std::string start = [] {
    std::random_device source;
    return fmt::format("8{:010}{:010}", source(), source());
  }();
  return start;
}

}  // namespace

void mark_images(Messages& messages, const std::function<bool(const ImagePart&)>& is_read) {
  int number = 0;
  for (Message& message : messages) {
    for (const ImagePart& image : std::exchange(message.images, {})) {
      if (is_read(image)) message.texts[image.text] = fmt::format("{}{:0{}}", mark_start(), number++, kMarkDigits);
    }
  }
}

void refuse_unmarked_images(const Messages& messages) {
  for (const Message& message : messages) {
    for (const ImagePart& image : message.images) {
      if (!image.is_from_tool)
        reject(image.field, "{} is an image, but this model is served for text only; leave it out", image.field);
    }
  }
}

bool is_image_mark(std::string_view text) {
  return text.size() == mark_start().size() + kMarkDigits && text.starts_with(mark_start());
}

std::string_view for_each_image_mark(std::string_view prompt,
                                     const std::function<void(std::string_view, std::size_t)>& visit) {
  for (std::size_t at = 0; (at = prompt.find(mark_start())) != std::string_view::npos;) {
    const std::string_view digits = prompt.substr(at + mark_start().size(), kMarkDigits);
    std::size_t number = 0;
    std::from_chars(digits.begin(), digits.end(), number);
    visit(prompt.substr(0, at), number);
    prompt.remove_prefix(at + mark_start().size() + digits.size());
  }
  return prompt;
}

}  // namespace outrider::chat
