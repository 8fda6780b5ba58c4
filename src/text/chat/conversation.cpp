#include "text/chat/conversation.h"

#include "text/chat/json_value.h"
#include "text/jinja/error.h"
#include "text/jinja/strings.h"

namespace outrider::chat {

std::string Message::text() const { return join_texts(texts, "\n"); }

void Message::add_text(std::string text) {
  texts.push_back(std::move(text));
  has_parts |= texts.size() > 1;
}

void Message::add_image(ImagePart image) {
  image.text = texts.size();
  images.push_back(std::move(image));
  add_text(note_on_unreadable("image"));
  has_parts = true;
}

void Message::add_reasoning(std::string_view text) {
  if (!text.empty()) (reasoning ? *reasoning : reasoning.emplace()).append(text);
}

jinja::Value decode_arguments(std::string_view text) {
  if (const std::string_view stripped = jinja::strip(text); stripped.empty() || stripped == "null")
    return jinja::Dict();
  try {
    if (jinja::Value decoded = parse_value(text, "the arguments"); decoded.is_dict()) return decoded;
  } catch (const Error&) {
  }
  return object_of({{"invalid_arguments", text}});
}

jinja::Value custom_arguments(std::string_view input) { return object_of({{kCustomInput, input}}); }

std::string note_on_unreadable(std::string_view type) {
  return fmt::format("[A part of the type {:.64} is left out here, because you cannot read it.]", type);
}

std::string join_texts(const std::vector<std::string>& texts, std::string_view separator) {
  std::string joined;
  for (const std::string& text : texts) {
    if (!text.empty()) joined.append(joined.empty() ? "" : separator).append(text);
  }
  return joined;
}

}  // namespace outrider::chat
