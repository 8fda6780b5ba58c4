// The two formats that hold only a byte-level vocabulary, and leave the rest of the pipeline to convention.
#include <charconv>

#include "base/files.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/json_tables.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

constexpr std::string_view kBase64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Llama 3 and Qwen2 split text alike, except in how many digits make a word.
PreTokenizer split_into_words(int digits) {
  const std::string expression =
      fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{}}})", digits) +
      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  return split_pre_tokenizer(Pattern::regex(expression), SplitBehavior::kIsolated);
}

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

// A tiktoken line is a token's bytes in Base64, a space and its id.
bool parse_tiktoken_line(std::string_view line, std::string& bytes, std::int64_t& id) {
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || !decode_base64(line.substr(0, space), bytes)) return false;
  const auto [end, error] = std::from_chars(line.data() + space + 1, line.data() + line.size(), id);
  return error == std::errc() && end == line.data() + line.size();
}

Vocabulary read_tiktoken_vocabulary(std::string_view content) {
  StringList pieces;
  std::vector<TokenId> ids;
  std::string bytes;
  std::string spelling;
  for (int number = 1; !content.empty(); ++number) {
    const std::string_view line = take_line(content);
    if (line.empty()) continue;
    std::int64_t id = 0;
    if (!parse_tiktoken_line(line, bytes, id)) fail("line {} is not a token in Base64 and its id", number);
    to_byte_level(bytes, spelling);
    pieces.push_back(spelling);
    ids.push_back(checked_token_id(id));
  }
  return {std::move(pieces), std::move(ids)};
}

}  // namespace

bool decode_base64(std::string_view text, std::string& bytes) {
  bytes.clear();
  std::uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const std::size_t value = kBase64Digits.find(digit);
    if (value == std::string_view::npos) return false;
    bits = (bits << 6) | static_cast<std::uint32_t>(value);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return true;
}

Pipeline splitting_at(std::initializer_list<std::string_view> patterns) {
  Pipeline pipeline;
  for (const std::string_view pattern : patterns) {
    pipeline.pre_tokenizers.push_back(
        split_pre_tokenizer(Pattern::regex(std::string(pattern)), SplitBehavior::kIsolated));
  }
  pipeline.pre_tokenizers.push_back(byte_level_pre_tokenizer(false, false));
  pipeline.decoder.add_byte_level();
  return pipeline;
}

Pipeline kimi_pipeline() {
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]])";
  const auto word = [](const std::string& letters) {
    return R"(|[^\r\n\p{L}\p{N}]?)" + letters + "(?i:'s|'t|'re|'ve|'m|'ll|'d)?";
  };
  return splitting_at({R"([\p{Han}]+)" + word(upper + "*" + lower + "+") + word(upper + "+" + lower + "*") +
                       R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"});
}

Pipeline byte_level_pipeline(Family family, const Settings& settings) {
  Pipeline pipeline;
  if (family == Family::kQwen2) pipeline.normalizers.push_back(unicode_normalizer(UnicodeForm::kNfc));
  if (family != Family::kGpt2) pipeline.pre_tokenizers.push_back(split_into_words(family == Family::kQwen2 ? 1 : 3));
  pipeline.pre_tokenizers.push_back(
      byte_level_pre_tokenizer(settings.add_prefix_space.value_or(false), family == Family::kGpt2));
  pipeline.decoder.add_byte_level();
  return pipeline;
}

std::vector<Merge> implied_merges(const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (piece.empty()) continue;
    const auto first = std::ssize(merges);
    for (std::size_t cut = character_size(piece[0]); cut < piece.size(); cut += character_size(piece[cut])) {
      const TokenId left = vocabulary.find(piece.substr(0, cut));
      const TokenId right = left == kNoToken ? kNoToken : vocabulary.find(piece.substr(cut));
      if (right != kNoToken) merges.push_back({left, right, token});
    }
    std::sort(merges.begin() + first, merges.end(), [](const Merge& a, const Merge& b) { return a.left < b.left; });
  }
  return merges;
}

Pipeline read_vocab_and_merges(const std::filesystem::path& vocab, const std::filesystem::path& merges,
                               const Settings& settings) {
  Vocabulary vocabulary = read_vocabulary_json(vocab);
  const std::string text = read_text_file(merges);
  const std::vector<Merge> resolved = naming_file(merges, [&] {
    StringList halves;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view line = take_line(rest);
      if (!line.empty() && !line.starts_with("#version")) append_merge(line, halves);
    }
    return resolve_merges(halves, vocabulary);
  });
  const Family family = settings.family == Family::kQwen2 ? Family::kQwen2 : Family::kGpt2;
  Pipeline pipeline = byte_level_pipeline(family, settings);
  pipeline.model = make_bpe(std::move(vocabulary), resolved, {});
  if (family == Family::kGpt2) pipeline.bos_token = pipeline.eos_token = "<|endoftext|>";
  return pipeline;
}

bool is_tiktoken(std::string_view content) {
  std::string bytes;
  std::int64_t id = 0;
  return parse_tiktoken_line(take_line(content), bytes, id);
}

std::unique_ptr<const Model> make_ranked_bpe(Vocabulary vocabulary) {
  const std::vector<Merge> merges = implied_merges(vocabulary);
  return make_bpe(std::move(vocabulary), merges, {.ignore_merges = true});
}

Pipeline read_tiktoken(std::string_view content, const Settings& settings) {
  Pipeline pipeline =
      byte_level_pipeline(settings.family == Family::kQwen2 ? Family::kQwen2 : Family::kLlama, settings);
  pipeline.model = make_ranked_bpe(read_tiktoken_vocabulary(content));
  return pipeline;
}

Pipeline read_kimi_tiktoken(std::string_view content) {
  Pipeline pipeline = kimi_pipeline();
  pipeline.model = make_ranked_bpe(read_tiktoken_vocabulary(content));
  return pipeline;
}

}  // namespace outrider::tokenization
