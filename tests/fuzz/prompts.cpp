// The input is a file of prompts.
#include <nlohmann/json.hpp>

#include "fuzz/harness.h"
#include "outrider/json.h"
#include "prompts/prompt_file.h"

namespace outrider::fuzz {

void run(std::string_view input) {
  const PromptSet set = read_prompt_files({put_file("prompts", input)});
  require(!set.prompts.empty(), "a file that is accepted has a prompt");
  for (const std::string& prompt : set.prompts) {
    const Json body = Json::parse(prompt);
    require(body.contains("prompt") || body.at("messages").back().at("role") == "user", "a prompt awaits a reply");
  }
}

}  // namespace outrider::fuzz
