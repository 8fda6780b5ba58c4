#pragma once

#include <vector>

#include "outrider/chat_template.h"
#include "outrider/tokenizer.h"

namespace outrider::quantization {

// Starts of prose, code and mathematics in several languages, and of chats if there is a template. The model writes
// the rest of its calibration text itself.
std::vector<std::vector<TokenId>> calibration_prompts(const Tokenizer& tokenizer, const ChatTemplate* chat_template);

}  // namespace outrider::quantization
