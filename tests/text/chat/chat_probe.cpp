// Lets the Python tests drive ChatTemplate: each line of input is a JSON request, and gets one line of JSON back.
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "outrider/chat_template.h"
#include "outrider/error.h"

namespace outrider {
namespace {

const Json* find(const Json& request, const char* key) { return request.contains(key) ? &request[key] : nullptr; }

std::optional<std::string> find_string(const Json& request, const char* key) {
  return request.contains(key) ? std::optional(request[key].get<std::string>()) : std::nullopt;
}

Json answer(const Json& request) {
  try {
    const ChatTemplate chat(request["folder"].get<std::string>(), find_string(request, "replacement"),
                            request.value("content_format", "auto"));
    return {{"prompt", chat.render({.messages = find(request, "messages"),
                                    .tools = find(request, "tools"),
                                    .documents = find(request, "documents"),
                                    .kwargs = find(request, "kwargs"),
                                    .add_generation_prompt = request.value("add_generation_prompt", true),
                                    .continue_final_message = request.value("continue_final_message", false),
                                    .template_source = find_string(request, "chat_template")})}};
  } catch (const InvalidRequest& error) {
    return {{"error", error.what()}, {"field", error.field()}};
  } catch (const Error& error) {
    return {{"error", error.what()}, {"field", nullptr}};
  }
}

}  // namespace
}  // namespace outrider

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << outrider::answer(outrider::Json::parse(line)) << '\n' << std::flush;
  }
}
