#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/unicode.h"

struct pcre2_real_code_8;

namespace outrider::tokenization {

// What a Split or a Replace searches for, in valid UTF-8. Cheap to copy, and safe to use from any thread.
class Pattern {
 public:
  static Pattern literal(std::string text);
  // In Oniguruma's dialect. Throws Error if it does not compile.
  static Pattern regex(std::string_view expression);

  bool is_one_character() const { return !literal_.empty() && literal_.size() == character_size(literal_.front()); }

  // Calls visit(begin, end, matched) for each match and each stretch between matches, from left to right.
  template <typename Visit>
  void partition(std::string_view text, Visit visit) const {
    if (text.empty()) return;
    std::size_t done = 0;
    bool any = false;
    for (std::size_t from = 0; const std::optional<Match> match = find(text, from);) {
      const bool empty = match->begin == match->end;
      if (done < match->begin) visit(done, match->begin, false);
      // An empty match does not count directly after another match.
      if (!empty || !any || done < match->begin) visit(match->begin, match->end, true);
      any = true;
      done = match->end;
      if (done == text.size()) return;
      from = empty ? done + character_size(text[done]) : done;
    }
    visit(done, text.size(), false);
  }

  void replace_all(std::string& text, std::string_view replacement) const;

 private:
  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  std::optional<Match> find(std::string_view text, std::size_t from) const;

  std::string literal_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace outrider::tokenization
