// The input's parts are a template, and a JSON object with the fields of a chat request.
#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "fuzz/harness.h"
#include "fuzz/short_renders.h"
#include "outrider/chat_template.h"
#include "text/tokenizer/unicode.h"

namespace outrider::fuzz {

void run(std::string_view input) {
  static const ChatTemplate kChat(folder(), {}, "auto");
  const std::vector<std::string_view> parts = split_parts(input, 2);
  const Json request = parse_json(parts[1], "the request");
  const auto field = [&](const char* name) { return request.contains(name) ? &request[name] : nullptr; };
  const bool continues = request.contains("continue_final_message");
  const ShortRenders limit;
  const std::string prompt = kChat.render({.messages = field("messages"),
                                           .tools = field("tools"),
                                           .documents = field("documents"),
                                           .kwargs = field("chat_template_kwargs"),
                                           .add_generation_prompt = !continues,
                                           .continue_final_message = continues,
                                           .template_source = std::string(parts[0])});
  require(tokenization::is_valid_utf8(prompt) || !tokenization::is_valid_utf8(parts[0]), "a prompt is UTF-8");
}

}  // namespace outrider::fuzz
