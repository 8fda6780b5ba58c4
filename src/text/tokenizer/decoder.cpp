#include "text/tokenizer/decoder.h"

#include <charconv>
#include <cstdint>

#include "base/error.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/growth.h"

namespace outrider::tokenization {
namespace {

std::optional<char> fallback_byte(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  std::uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

ReplacementRule replacement_rule(std::string_view piece) {
  return fallback_byte(piece) ? ReplacementRule::kOnePerByte : ReplacementRule::kOnePerCharacter;
}

void Decoder::add_byte_level() {
  steps_.emplace_back([](std::string& text, bool /*first*/) {
    if (std::string bytes; is_valid_utf8(text) && from_byte_level(text, bytes)) text = std::move(bytes);
  });
  fused_ = true;
}

void Decoder::add_byte_fallback() {
  if (fused_) fail("a ByteFallback decoder after the tokens are fused is not supported");
  steps_.emplace_back([](std::string& text, bool /*first*/) {
    if (const std::optional<char> byte = fallback_byte(text)) text.assign(1, *byte);
  });
}

void Decoder::add_metaspace(std::string replacement, bool drop_from_first) {
  if (fused_ && drop_from_first) fail("a Metaspace decoder after the tokens are fused is not supported");
  steps_.emplace_back([=, marker = Pattern::literal(std::move(replacement))](std::string& text, bool first) {
    marker.replace_all(text, first && drop_from_first ? "" : " ");
  });
}

void Decoder::add_replace(Pattern pattern, std::string replacement) {
  if (fused_ && !pattern.is_one_character()) fail("a Replace decoder that may span tokens is not supported");
  steps_.emplace_back([pattern = std::move(pattern), replacement = std::move(replacement)](std::string& text, bool) {
    if (is_valid_utf8(text)) pattern.replace_all(text, replacement);
  });
}

void Decoder::add_strip(std::string character, std::size_t start, std::size_t stop) {
  if (character.empty()) fail("the Strip decoder's content is empty");
  if (fused_ && (start > 1 || stop > 0)) fail("a Strip decoder that may span tokens is not supported");
  steps_.emplace_back([=, character = std::move(character), fused = fused_](std::string& text, bool first) {
    if (fused && !first) return;
    for (std::size_t i = 0; i < start && text.starts_with(character); ++i) text.erase(0, character.size());
    for (std::size_t i = 0; i < stop && text.ends_with(character); ++i) text.resize(text.size() - character.size());
  });
}

void Decoder::add_word_piece(std::string prefix, bool cleans_up) {
  if (fused_) fail("a WordPiece decoder after the tokens are fused is not supported");
  steps_.emplace_back([prefix = std::move(prefix)](std::string& text, bool first) {
    if (!first) text = text.starts_with(prefix) ? text.substr(prefix.size()) : ' ' + text;
  });
  if (cleans_up) add_replace(Pattern::regex(R"( (?=[.?!,]|n't|'m|'s|'ve|'re))"), "");
}

void Decoder::add_spaces_between_tokens() {
  steps_.emplace_back([](std::string& text, bool first) {
    if (!first) text.insert(0, " ");
  });
}

std::string Decoder::decode(std::string_view piece, bool first) const {
  std::string text(piece);
  for (const auto& step : steps_) {
    step(text, first);
    check_growth(piece.size(), text.size());
  }
  return text;
}

}  // namespace outrider::tokenization
