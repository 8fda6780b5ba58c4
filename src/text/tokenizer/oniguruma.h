#pragma once

#include <string>
#include <string_view>

namespace outrider::tokenization {

// Tokenizer files hold regular expressions in Oniguruma's dialect. This respells what PCRE2 would read differently:
// \s, \w, \b, \h, \u, script names, nested and intersected classes, {,n}, {n,m}+ and the flag m.
std::string oniguruma_to_pcre2(std::string_view expression);

}  // namespace outrider::tokenization
