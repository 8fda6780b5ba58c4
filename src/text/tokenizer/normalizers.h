#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "text/tokenizer/pattern.h"

namespace outrider::tokenization {

// Rewrites valid UTF-8 in place.
using Normalizer = std::function<void(std::string&)>;

enum class UnicodeForm : std::uint8_t { kNfc, kNfd, kNfkc, kNfkd };

struct BertNormalization {
  bool cleans = true;
  bool parts_ideographs = true;
  bool lowers = true;
  std::optional<bool> strips_accents;  // By default, if it lowers.
};

Normalizer unicode_normalizer(UnicodeForm form);
Normalizer lowercase_normalizer();
Normalizer strip_accents_normalizer();
Normalizer strip_normalizer(bool left, bool right);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);
Normalizer byte_level_normalizer();
Normalizer bert_normalizer(const BertNormalization& steps);
// From SentencePiece's table of replacements. Throws Error if that is damaged.
Normalizer precompiled_normalizer(std::string_view table);

}  // namespace outrider::tokenization
