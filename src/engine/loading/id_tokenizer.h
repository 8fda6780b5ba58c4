#pragma once

#include <memory>

#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider {

// Stands in when made-up weights come without a tokenizer: a byte is a token, and a token is written as its id.
std::unique_ptr<const Tokenizer> make_id_tokenizer(int vocab_size);

// Stands in for --skip-tokenizer-init: it refuses text, and every token counts as special.
std::unique_ptr<const Tokenizer> make_absent_tokenizer(int vocab_size);
// Throws InvalidRequest for what cannot work without the text of a reply.
void require_no_text(const SamplingParams& params);

}  // namespace outrider
