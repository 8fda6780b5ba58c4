// The input's parts are a text to encode, and then the content of each file that a tokenizer may have.
#include <array>

#include "fuzz/tokenizers.h"
#include "text/load_tokenizer.h"

namespace outrider::fuzz {
namespace {

// The highest id sizes a tokenizer's tables, so a valid one in the millions only slows the search.
bool has_large_id(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789";
  for (std::size_t begin = text.find_first_of(kDigits); begin < text.size();) {
    const std::size_t end = std::min(text.find_first_not_of(kDigits, begin), text.size());
    if (end - begin >= 5 && end - begin <= 8) return true;
    begin = text.find_first_of(kDigits, end);
  }
  return false;
}

}  // namespace

void run(std::string_view input) {
  if (has_large_id(input)) return;
  constexpr std::array kFiles{
      "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
      "merges.txt",     "tokenizer.model"};
  const std::vector<std::string_view> parts = split_parts(input, 1 + kFiles.size());
  for (std::size_t i = 0; i < kFiles.size(); ++i) put_file(kFiles[i], parts[1 + i]);
  use_tokenizer(*load_tokenizer(folder()), parts[0]);
}

}  // namespace outrider::fuzz
