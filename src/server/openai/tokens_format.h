#pragma once

#include <memory>

#include "outrider/engine.h"
#include "server/openai/openai_format.h"

namespace outrider::server {

// The replies of /inference/v1/generate, which have tokens and no text.
std::unique_ptr<ReplyFormat> make_tokens_format(const ReplyOptions& options, const Tokenizer& tokenizer,
                                                const Request& request, const EngineInfo& info);

}  // namespace outrider::server
