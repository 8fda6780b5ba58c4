#include "quantization/calibration_prompts.h"

#include <nlohmann/json.hpp>

namespace outrider::quantization {
namespace {

constexpr const char* kOpenings[] = {"The city was founded in",
                                     "In molecular biology, the",
                                     "She had never seen the harbor so quiet, and",
                                     "LONDON - The government said on Tuesday that",
                                     "The album, released in",
                                     "During the war, the regiment",
                                     "Abstract. We study",
                                     "He was born in",
                                     "The court held that",
                                     "Preheat the oven, and",
                                     "In the final match of the season,",
                                     "\"You promised,\" he said.",
                                     "Theorem 1. Let",
                                     "Problem: A train leaves at 9:15 and",
                                     "import argparse\nimport json\n\n\ndef",
                                     "#include <vector>\n\nnamespace",
                                     "export async function",
                                     "use std::collections::HashMap;\n\n",
                                     "#!/bin/bash\nset -e\n",
                                     "{\n  \"name\": \"",
                                     "Die Geschichte der Stadt",
                                     "La historia de",
                                     "中国的历史",
                                     "Основная причина"};

constexpr const char* kRequests[] = {
    "Explain how vaccines train the immune system.",
    "Write a Python class for a least-recently-used cache, with tests.",
    "A shop sells pens at 3 for $4. What do 27 cost after a 15% discount? Show each step.",
    "Write a short story about a lighthouse keeper.",
    "My SQL query with two joins is slow. How do I find out why?",
    "Compare three sorting algorithms in a table.",
    "Draft an email that asks my landlord to repair the heating.",
    "Quelles sont les causes des marées ?"};

}  // namespace

std::vector<std::vector<TokenId>> calibration_prompts(const Tokenizer& tokenizer, const ChatTemplate* chat_template) {
  std::vector<std::vector<TokenId>> prompts;
  for (const char* opening : kOpenings) prompts.push_back(tokenizer.encode(opening, true));
  if (chat_template == nullptr) return prompts;
  for (const char* request : kRequests) {
    const Json messages = Json::array({{{"role", "user"}, {"content", request}}});
    prompts.push_back(tokenizer.encode(chat_template->render({.messages = &messages}), false));
  }
  return prompts;
}

}  // namespace outrider::quantization
