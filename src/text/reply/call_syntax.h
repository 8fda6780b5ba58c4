#pragma once

#include <memory>
#include <vector>

#include "text/reply/formats.h"
#include "text/reply/frame.h"
#include "text/reply/notations/notation.h"

namespace outrider::reply {

// How a family of models writes its calls. Its parser, its grammar and its Jinja all follow from this.
struct CallSyntax {
  Frame section;  // Before the calls, between two, and after them. A model may leave out the last two.
  Frame call;     // Before the name, between that and the arguments, and after them.
  SharedNotation arguments;
  bool has_section_for_each = false;  // The section's middle then stands between two sections.
  bool may_omit_section = false;
  bool has_id_for_name = false;  // Such as functions.f:0.
};

inline constexpr std::string_view kCallIdPrefix = "functions.";

// The parser and the grammar take any of the syntaxes, which begin with different words. The Jinja writes the first.
CallFormat declared_format(Words marks, std::vector<CallSyntax> syntaxes);

}  // namespace outrider::reply
