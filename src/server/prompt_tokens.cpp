#include "server/prompt_tokens.h"

#include "base/error.h"

namespace outrider::server {
namespace {

// A cut changes only the tokens next to it, so a text cannot fit if its start is twice too long. Up to about there
// the refusal has the exact count, by which clients shorten a conversation.
void refuse_by_start(const ServedModel& model, std::string_view text, const std::string& field) {
  constexpr std::size_t kBytesPerToken = 12;  // Over twice what prose takes, so that one look is usually enough.
  constexpr std::size_t kSpareTokens = 1024;
  const auto limit = static_cast<std::size_t>(model.info.max_model_len);
  const std::size_t too_many = 2 * limit + kSpareTokens;
  for (std::size_t bytes = kBytesPerToken * (limit + kSpareTokens); 2 * bytes <= text.size(); bytes *= 2) {
    // An added token after the cut may swallow any amount of space before it.
    const std::string_view start = text.substr(0, text.find_last_not_of(" \t\r\n", bytes) + 1);
    if (model.tokenizer.encode(start, false).size() < too_many) continue;
    const PromptTooLong::Lengths lengths{std::int64_t{2} * model.info.max_model_len, model.info.max_model_len};
    throw PromptTooLong(
        field,
        fmt::format("This model's maximum context length is {} tokens. However, your request has at least {} input "
                    "tokens. Please shorten the prompt, or set truncate_prompt_tokens.",
                    lengths.context, lengths.prompt),
        lengths);
  }
}

}  // namespace

Overlong read_overlong(const Body& body) {
  return body["truncate_prompt_tokens"] ? Overlong::kKeep : Overlong::kRefuse;
}

std::vector<TokenId> prompt_tokens(const ServedModel& model, std::string_view text, bool add_special_tokens,
                                   Overlong overlong, const std::string& field) {
  if (overlong == Overlong::kRefuse) refuse_by_start(model, text, field);
  return model.tokenizer.encode(text, add_special_tokens);
}

}  // namespace outrider::server
