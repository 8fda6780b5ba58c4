#include "server/openai/logprobs_writer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "text/tokenizer/unicode.h"

namespace outrider::server {
namespace {

// JSON has no infinities, and OpenAI's clients know this floor.
double finite(float logprob) {
  constexpr float kFloor = -9999;
  return std::isnan(logprob) ? kFloor : std::clamp(logprob, kFloor, std::numeric_limits<float>::max());
}

std::span<const Logprob> best_of(const TokenLogprobs& position, int count) {
  const std::span<const Logprob> top = position.top;
  return count < 0 ? top : top.first(std::min<std::size_t>(count, top.size()));
}

// The chosen token, then the likeliest others.
std::vector<Logprob> chosen_first(const TokenLogprobs& position) {
  std::vector<Logprob> entries{position.chosen};
  for (const Logprob& entry : position.top) {
    if (entry.token != position.chosen.token) entries.push_back(entry);
  }
  return entries;
}

// A character that is split over tokens counts where it begins.
std::int64_t count_characters(std::string_view bytes) {
  return std::count_if(bytes.begin(), bytes.end(), [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::optional<int> alternatives_of(const SamplingParams& params) {
  return params.logprob_token_ids.empty() ? params.logprobs : -1;
}

void LogprobsWriter::write_completion(JsonWriter& json, const Passage& passage, int alternatives,
                                      std::int64_t& text_offset) const {
  // `write` gets null for the position of a token without a value.
  const auto write_column = [&](std::string_view name, const auto& write) {
    json.key(name).begin_array();
    if (passage.first_prompt_token != kNoToken) write(passage.first_prompt_token, nullptr);
    for (const auto positions : {passage.prompt, passage.reply}) {
      for (const TokenLogprobs& position : positions) write(position.chosen.token, &position);
    }
    json.end_array();
  };
  json.begin_object();
  write_column("text_offset", [&](TokenId token, const TokenLogprobs*) {
    json.value(text_offset);
    text_offset += count_characters(tokenizer_.bytes(token));
  });
  write_column("token_logprobs", [&](TokenId, const TokenLogprobs* position) {
    position ? json.value(finite(position->chosen.logprob)) : json.value(nullptr);
  });
  write_column("tokens", [&](TokenId token, const TokenLogprobs*) { json.value(text_of(token)); });
  write_column("top_logprobs", [&](TokenId, const TokenLogprobs* position) {
    if (position) return write_alternatives(json, *position, alternatives);
    json.value(nullptr);
  });
  json.end_object();
}

void LogprobsWriter::write_chat(JsonWriter& json, std::span<const TokenLogprobs> positions, int alternatives) const {
  write_list(json.begin_object().key("content"), positions, alternatives);
  json.end_object();
}

void LogprobsWriter::write_list(JsonWriter& json, std::span<const TokenLogprobs> positions, int alternatives) const {
  json.begin_array();
  for (const TokenLogprobs& position : positions) {
    write_chat_token(json.begin_object(), position.chosen);
    json.key("top_logprobs").begin_array();
    std::vector<Logprob> entries = chosen_first(position);
    if (alternatives >= 0) entries.resize(best_of(position, alternatives).size());
    for (const Logprob& entry : entries) {
      write_chat_token(json.begin_object(), entry);
      json.end_object();
    }
    json.end_array().end_object();
  }
  json.end_array();
}

void LogprobsWriter::write_prompt(JsonWriter& json, std::span<const TokenLogprobs> positions) const {
  json.begin_array().value(nullptr);
  for (const TokenLogprobs& position : positions) {
    json.begin_object();
    for (const Logprob& entry : chosen_first(position)) {
      json.key(std::to_string(entry.token)).begin_object().field("logprob", finite(entry.logprob));
      json.field("rank", entry.rank).field("decoded_token", tokenizer_.bytes(entry.token)).end_object();
    }
    json.end_object();
  }
  json.end_array();
}

std::string LogprobsWriter::text_of(TokenId token) const {
  return tokens_as_ids_ ? "token_id:" + std::to_string(token) : tokenization::repair_utf8(tokenizer_.bytes(token));
}

// Tokens that are parts of characters read alike, and then the likeliest keeps the key.
void LogprobsWriter::write_alternatives(JsonWriter& json, const TokenLogprobs& position, int alternatives) const {
  std::unordered_set<std::string> written;
  const auto write = [&](const Logprob& entry) {
    const auto [text, is_new] = written.insert(text_of(entry.token));
    if (is_new) json.field(*text, finite(entry.logprob));
  };
  json.begin_object();
  for (const Logprob& entry : best_of(position, alternatives)) write(entry);
  write(position.chosen);
  json.end_object();
}

void LogprobsWriter::write_chat_token(JsonWriter& json, const Logprob& entry) const {
  json.field("token", text_of(entry.token)).field("logprob", finite(entry.logprob)).key("bytes").begin_array();
  for (const unsigned char byte : tokenizer_.bytes(entry.token)) json.value(byte);
  json.end_array();
}

}  // namespace outrider::server
