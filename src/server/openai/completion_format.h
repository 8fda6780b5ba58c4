#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/request.h"
#include "outrider/tokenizer.h"
#include "server/openai/openai_format.h"

namespace outrider::server {

// A prompt, as far as the reply repeats it.
struct EchoedPrompt {
  std::string text;
  std::vector<TokenId> tokens;
};

// Writes the completions of `prompts`, which share `params`.
std::unique_ptr<ReplyFormat> make_completion_format(const ReplyOptions& options, const Tokenizer& tokenizer,
                                                    std::vector<EchoedPrompt> prompts, const SamplingParams& params,
                                                    bool echo);

}  // namespace outrider::server
