// Mistral's tekken.json: tiktoken's ranks, after a fixed number of special tokens.
#include <array>

#include "base/files.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/json_fields.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

// Files before version 7 do not list theirs.
constexpr std::array kFirstSpecialTokens{"<unk>",
                                         "<s>",
                                         "</s>",
                                         "[INST]",
                                         "[/INST]",
                                         "[AVAILABLE_TOOLS]",
                                         "[/AVAILABLE_TOOLS]",
                                         "[TOOL_RESULTS]",
                                         "[/TOOL_RESULTS]",
                                         "[TOOL_CALLS]",
                                         "[IMG]",
                                         "<pad>",
                                         "[IMG_BREAK]",
                                         "[IMG_END]",
                                         "[PREFIX]",
                                         "[MIDDLE]",
                                         "[SUFFIX]",
                                         "[SYSTEM_PROMPT]",
                                         "[/SYSTEM_PROMPT]",
                                         "[TOOL_CONTENT]"};
constexpr TokenId kMostSpecialTokens = 1 << 16;

std::vector<AddedToken> special_tokens_of(const Json& listed, TokenId count) {
  if (count < 3 || count > kMostSpecialTokens) fail("it cannot have {} special tokens", count);
  std::vector<AddedToken> tokens;
  for (TokenId id = 0; id < count; ++id) {
    const bool is_usual = listed.is_null() && id < std::ssize(kFirstSpecialTokens);
    tokens.push_back({is_usual ? kFirstSpecialTokens[id] : fmt::format("<SPECIAL_{}>", id), id, true});
  }
  for (const Json& token : listed) {
    const TokenId id = read_token_id(member(token, "rank"));
    if (id >= count) fail("the special token {} is not among the first {}", id, count);
    tokens[id].content = required_field<std::string>(token, "token_str");
  }
  return tokens;
}

// The file has more tokens than the model does.
Vocabulary ordinary_tokens_of(const Json& listed, TokenId first, TokenId end) {
  StringList pieces;
  std::vector<TokenId> ids;
  std::string bytes;
  std::string spelling;
  for (const Json& token : listed) {
    const TokenId rank = read_token_id(member(token, "rank"));
    if (rank >= end - first) continue;
    if (!decode_base64(required_field<std::string>(token, "token_bytes"), bytes))
      fail("token {} is not in Base64", rank);
    to_byte_level(bytes, spelling);
    pieces.push_back(spelling);
    ids.push_back(first + rank);
  }
  return {std::move(pieces), std::move(ids)};
}

}  // namespace

Pipeline read_tekken(const std::filesystem::path& path) {
  const Json file = read_json_file(path);
  return naming_file(path, [&] {
    const Json& config = member(file, "config");
    const TokenId specials = read_token_id(member(config, "default_num_special_tokens"));
    Pipeline pipeline = splitting_at({required_field<std::string>(config, "pattern")});
    pipeline.added_tokens = special_tokens_of(list_field(file, "special_tokens"), specials);
    pipeline.model = make_ranked_bpe(
        ordinary_tokens_of(list_field(file, "vocab"), specials, read_token_id(member(config, "default_vocab_size"))));
    pipeline.frame = TextFrame{.before = {1}};
    pipeline.bos_token = pipeline.added_tokens[1].content;
    pipeline.eos_token = pipeline.added_tokens[2].content;
    return pipeline;
  });
}

}  // namespace outrider::tokenization
