#pragma once

#include <memory>

#include "outrider/tokenizer.h"

namespace outrider {

// Stands in when made-up weights come without a tokenizer: a byte is a token, and a token is written as its id.
std::unique_ptr<const Tokenizer> make_id_tokenizer(int vocab_size);

}  // namespace outrider
