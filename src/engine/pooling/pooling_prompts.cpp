#include "engine/pooling/pooling_prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "engine/pooling/pooling_rules.h"
#include "text/chat/conversation.h"

namespace outrider {
namespace {

constexpr int kNoLimit = std::numeric_limits<int>::max();

int read_limit(std::optional<int> truncation, int context) {
  if (truncation && (*truncation == 0 || *truncation < -1 || *truncation > context))
    reject("truncate_prompt_tokens", "truncate_prompt_tokens must be -1 or from 1 to {}, not {}", context, *truncation);
  return truncation == -1 ? context : truncation.value_or(kNoLimit);
}

std::string choose_prompt(const PoolingInfo& info, const std::optional<std::string>& asked) {
  const std::optional<std::string> name = asked ? asked : info.default_prompt_name;
  if (!name) return "";
  if (const auto found = info.prompts.find(*name); found != info.prompts.end()) return found->second;
  reject("prompt_name", "The model has no prompt named '{:.64}'. It has: {}.", *name,
         info.prompts.empty() ? "none" : fmt::format("{}", fmt::join(info.prompts | std::views::keys, ", ")));
}

// A reranker's template looks for a message of this role. That of the model that it was made from does not.
bool has_pair_template(const ChatTemplate& chat_template, const PoolingText& text) {
  const std::string source = chat_template.source({.template_source = text.template_source});
  return text.template_source || source.find("\"document\"") != std::string::npos ||
         source.find("'document'") != std::string::npos;
}

int room_beside(int limit, int fixed) {
  if (limit <= fixed)
    reject("truncate_prompt_tokens", "truncate_prompt_tokens must be above {}, the tokens that surround a text.",
           fixed);
  return limit - fixed;
}

// The tokenizers library's "longest first": the shorter text keeps all, or else half of the room.
std::pair<int, int> share_room(int first, int second, int room) {
  if (first <= room - second) return {first, second};
  const int shorter = std::min({first, second, room / 2});
  return first <= second ? std::pair(shorter, room - shorter) : std::pair(room - shorter, shorter);
}

void extend(std::vector<TokenId>& tokens, const std::vector<TokenId>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

int count_of(const std::vector<TokenId>& tokens) { return static_cast<int>(tokens.size()); }

}  // namespace

PoolingTask read_pooling_task(std::string_view name) {
  for (const PoolingTask task : {PoolingTask::kEmbed, PoolingTask::kClassify, PoolingTask::kTokenEmbed}) {
    if (name == name_of(task)) return task;
  }
  reject("task", "task must be embed, classify or token_embed, not '{:.64}'.", name);
}

PoolingPrompts::PoolingPrompts(const Engine& engine, Request shared, PoolingText text, Encode encode)
    : info_(engine.info()),
      tokenizer_(shared.adapter ? shared.adapter->tokenizer() : engine.tokenizer()),
      chat_template_(shared.adapter ? shared.adapter->chat_template() : engine.chat_template()),
      shared_(std::move(shared)),
      text_(std::move(text)),
      encode_(std::move(encode)),
      limit_(read_limit(text_.truncation, info_.max_model_len)),
      frame_(text_.add_special_tokens ? tokenizer_.frame(false) : TextFrame{}),
      has_template_(has_pair_template(chat_template_, text_)) {
  check_task(info_.pooling, shared_.pooling.value().task);
  if (text_.most_query_tokens < 0) reject("max_tokens_per_query", "max_tokens_per_query must be at least 0.");
  if (text_.most_document_tokens < 0) reject("max_tokens_per_doc", "max_tokens_per_doc must be at least 0.");
  if (!encode_) encode_ = [this](std::string_view words) { return tokenizer_.encode(words, false); };
  prompt_ = choose_prompt(info_.pooling.value(), text_.prompt_name);
}

std::vector<TokenId> PoolingPrompts::cut(std::vector<TokenId> tokens, int most) const {
  if (count_of(tokens) <= most) return tokens;
  const auto first = text_.keeps_end ? tokens.end() - most : tokens.begin();
  return {first, first + most};
}

std::vector<TokenId> PoolingPrompts::framed(std::vector<TokenId> tokens) const {
  tokens.insert(tokens.begin(), frame_.before.begin(), frame_.before.end());
  extend(tokens, frame_.after);
  return tokens;
}

Request PoolingPrompts::finish(std::vector<TokenId> prompt) const {
  check_pooled_length(count_of(prompt), info_.max_model_len);
  Request request = shared_;
  request.prompt = std::move(prompt);
  return request;
}

Request PoolingPrompts::of_tokens(std::vector<TokenId> tokens) { return finish(cut(std::move(tokens), limit_)); }

Request PoolingPrompts::of_text(std::string_view text) {
  Request request = finish(framed(cut(encode_(prompt_ + std::string(text)), room_beside(limit_, frame_.size()))));
  if (!prompt_.empty() && !info_.pooling->pools_prompt)
    request.pooling->first_pooled = count_of(frame_.before) + count_of(encode_(prompt_));
  return request;
}

const std::vector<TokenId>& PoolingPrompts::tokens_of_query(const std::string& query) {
  if (query_ == query) return query_tokens_;
  query_tokens_ = encode_(has_template_ ? query : prompt_ + query);
  if (text_.most_query_tokens > 0 && count_of(query_tokens_) > text_.most_query_tokens)
    query_tokens_.resize(text_.most_query_tokens);
  query_ = query;
  return query_tokens_;
}

std::vector<TokenId> PoolingPrompts::tokens_of_document(const std::string& document) const {
  std::vector<TokenId> tokens = encode_(document);
  if (text_.most_document_tokens > 0 && count_of(tokens) > text_.most_document_tokens)
    tokens.resize(text_.most_document_tokens);
  return tokens;
}

std::vector<TokenId> PoolingPrompts::rendered(const std::string& query, const std::string& document) const {
  if (!has_template_) return framed(encode_(query + document));
  Json messages = Json::array({{{"role", "query"}, {"content", query}}, {{"role", "document"}, {"content", document}}});
  if (!prompt_.empty()) messages.insert(messages.begin(), Json{{"role", "system"}, {"content", prompt_}});
  return encode_(chat_template_.render(
      {.messages = &messages, .kwargs = text_.template_kwargs, .template_source = text_.template_source}));
}

// The texts are cut and not the result, whose end is what the model answers to.
std::vector<TokenId> PoolingPrompts::rendered_to_fit(const std::string& query, const std::string& document) {
  const std::string whole_query = has_template_ ? query : prompt_ + query;
  if (limit_ == kNoLimit && text_.most_query_tokens == 0 && text_.most_document_tokens == 0)
    return rendered(whole_query, document);
  const std::vector<TokenId>& first = tokens_of_query(query);
  const std::vector<TokenId> second = tokens_of_document(document);
  const auto text_of = [&](const std::string& whole, const std::vector<TokenId>& tokens, int kept, int most) {
    const bool is_whole = kept == count_of(tokens) && (most == 0 || kept < most);
    return is_whole ? whole : tokenizer_.decode(cut(tokens, kept), {.skip_special_tokens = false});
  };
  for (int fixed = count_of(rendered("", ""));;) {
    const auto [first_size, second_size] = share_room(count_of(first), count_of(second), room_beside(limit_, fixed));
    std::vector<TokenId> prompt = rendered(text_of(whole_query, first, first_size, text_.most_query_tokens),
                                           text_of(document, second, second_size, text_.most_document_tokens));
    if (count_of(prompt) <= limit_) return prompt;
    fixed += count_of(prompt) - limit_;
  }
}

Request PoolingPrompts::of_pair(const std::string& query, const std::string& document) {
  if (has_template_ || info_.pooling->joins_pairs) return finish(rendered_to_fit(query, document));
  const TextFrame frame = tokenizer_.frame(true);
  const std::vector<TokenId>& first = tokens_of_query(query);
  std::vector<TokenId> second = tokens_of_document(document);
  const auto [first_size, second_size] =
      share_room(count_of(first), count_of(second), room_beside(limit_, frame.size()));
  std::vector<TokenId> prompt = frame.before;
  const auto kept = text_.keeps_end ? first.end() - first_size : first.begin();
  prompt.insert(prompt.end(), kept, kept + first_size);
  extend(prompt, frame.between);
  const int second_text = count_of(prompt);
  extend(prompt, cut(std::move(second), second_size));
  extend(prompt, frame.after);
  Request request = finish(std::move(prompt));
  if (frame.marks_second) request.pooling->second_text = second_text;
  return request;
}

PoolingTask scoring_task(const EngineInfo& info) {
  if (!info.pooling || info.pooling->task == PoolingTask::kEmbed) return PoolingTask::kEmbed;
  if (info.pooling->width != 1)
    reject("model", "A score needs a classifier with one label, and this one has {}. Use classify.",
           info.pooling->width);
  return PoolingTask::kClassify;
}

float cosine(std::span<const float> first, std::span<const float> second) {
  constexpr double kLeastNorms = 1e-8;
  const auto dot = [](std::span<const float> a, std::span<const float> b) {
    double sum = 0;
    for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
    return sum;
  };
  return static_cast<float>(dot(first, second) /
                            std::max(std::sqrt(dot(first, first) * dot(second, second)), kLeastNorms));
}

}  // namespace outrider
