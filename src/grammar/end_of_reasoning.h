#pragma once

#include <string_view>
#include <vector>

#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider::grammar {

// The start of the end mark that is enough to end the reasoning. If the mark begins with a special token, which no
// thought can hold, it is that token, and the rest only leads on to the answer. Otherwise it is the whole mark.
inline std::string_view end_of_reasoning(const ReasoningMarks& marks, const Tokenizer& tokenizer) {
  const std::vector<TokenId> tokens = tokenizer.encode(marks.end, false);
  if (tokens.empty() || !tokenizer.is_special(tokens.front())) return marks.end;
  const std::string_view first = tokenizer.piece(tokens.front());
  return marks.end.starts_with(first) ? first : marks.end;
}

}  // namespace outrider::grammar
