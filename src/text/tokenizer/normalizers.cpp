#include "text/tokenizer/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/tokenizer/byte_level.h"

namespace outrider::tokenization {
namespace {

using CodePoint = utf8proc_int32_t;

// Replaces `text` by what rewrite(character, result) appends for each of its characters.
template <typename Rewrite>
void rewrite_characters(std::string& text, Rewrite rewrite) {
  std::string result;
  result.reserve(text.size());
  for (std::string_view rest = text; !rest.empty();) rewrite(static_cast<CodePoint>(take_character(rest)), result);
  text = std::move(result);
}

int combining_class(CodePoint character) { return utf8proc_get_property(character)->combining_class; }

// Not left to utf8proc_map, whose sort is quadratic in the length of a run of marks.
void sort_marks(std::vector<CodePoint>& characters) {
  const auto is_mark = [](CodePoint character) { return combining_class(character) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end, [](CodePoint a, CodePoint b) { return combining_class(a) < combining_class(b); });
  }
}

void decompose(CodePoint character, bool compatibility, std::vector<CodePoint>& characters) {
  std::array<CodePoint, 18> parts;  // U+FDFA has the longest decomposition.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), options, nullptr);
  characters.insert(characters.end(), parts.begin(), parts.begin() + std::min(count, std::ssize(parts)));
}

// Moves a decomposed stretch to the end of `text`.
void emit(std::vector<CodePoint>& characters, bool compose, std::string& text) {
  if (characters.size() > 1) {
    sort_marks(characters);
    constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    if (compose) characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), kOptions));
  }
  for (const CodePoint character : characters) append_character(character, text);
  characters.clear();
}

void normalize(std::string& text, bool compatibility, bool compose) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) return;
  // Neither ASCII nor this vowel joins what precedes it, though some releases of utf8proc let a syllable swallow it.
  constexpr CodePoint kHangulOYae = 0x11A7;
  std::vector<CodePoint> stretch;
  rewrite_characters(text, [&](CodePoint character, std::string& result) {
    if (character < 0x80 || character == kHangulOYae) {
      emit(stretch, compose, result);
      stretch.push_back(character);
    } else {
      decompose(character, compatibility, stretch);
    }
  });
  emit(stretch, compose, text);
}

bool is_ideograph(CodePoint character) {
  constexpr std::pair<CodePoint, CodePoint> kBlocks[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                                         {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                                         {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(kBlocks,
                             [&](auto block) { return character >= block.first && character <= block.second; });
}

// Drops control characters, and makes all whitespace a space.
void append_cleaned(CodePoint character, std::string& text) {
  const utf8proc_category_t category = utf8proc_category(character);
  const bool is_space = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
  const bool is_control = category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO;
  if (is_space || character == '\t' || character == '\n' || character == '\r') {
    text += ' ';
  } else if (!is_control && character != U'\uFFFD') {
    append_character(character, text);
  }
}

}  // namespace

Normalizer unicode_normalizer(UnicodeForm form) {
  const bool compatibility = form == UnicodeForm::kNfkc || form == UnicodeForm::kNfkd;
  const bool compose = form == UnicodeForm::kNfc || form == UnicodeForm::kNfkc;
  return [=](std::string& text) { normalize(text, compatibility, compose); };
}

Normalizer lowercase_normalizer() {
  return [](std::string& text) {
    rewrite_characters(text, [](CodePoint character, std::string& result) {
      append_character(utf8proc_tolower(character), result);
      // The one letter whose lower case is two characters.
      if (character == U'İ') append_character(U'\u0307', result);
    });
  };
}

Normalizer strip_accents_normalizer() { return replace_normalizer(Pattern::regex(R"(\p{M})"), ""); }

Normalizer strip_normalizer(bool left, bool right) {
  return [=](std::string& text) {
    if (right) text.resize(trim_end(text).size());
    if (left) text.erase(0, text.size() - trim_start(text).size());
  };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string& text) {
    if (!text.empty()) text.insert(0, prefix);
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](std::string& text) {
    pattern.replace_all(text, replacement);
  };
}

Normalizer byte_level_normalizer() {
  return [](std::string& text) { to_byte_level(std::string(text), text); };
}

Normalizer bert_normalizer(const BertNormalization& steps) {
  return [steps, lower = lowercase_normalizer()](std::string& text) {
    rewrite_characters(text, [&](CodePoint character, std::string& result) {
      const bool stands_alone = steps.parts_ideographs && is_ideograph(character);
      if (stands_alone) result += ' ';
      steps.cleans ? append_cleaned(character, result) : append_character(character, result);
      if (stands_alone) result += ' ';
    });
    if (steps.strips_accents.value_or(steps.lowers)) {
      normalize(text, false, false);
      rewrite_characters(text, [](CodePoint character, std::string& result) {
        if (utf8proc_category(character) != UTF8PROC_CATEGORY_MN) append_character(character, result);
      });
    }
    if (steps.lowers) lower(text);
  };
}

}  // namespace outrider::tokenization
