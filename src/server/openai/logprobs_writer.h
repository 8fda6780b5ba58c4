#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "outrider/output.h"
#include "outrider/request.h"
#include "outrider/tokenizer.h"
#include "server/wire/json_writer.h"

namespace outrider::server {

// How many to write beside each token, if any log-probabilities were asked for.
std::optional<int> alternatives_of(const SamplingParams& params);

// Writes log-probabilities in the API's three shapes. Each shows at most `alternatives` beside a token; -1 is all.
class LogprobsWriter {
 public:
  LogprobsWriter(const Tokenizer& tokenizer, bool tokens_as_ids)
      : tokenizer_(tokenizer), tokens_as_ids_(tokens_as_ids) {}

  // The text that one completion's log-probabilities cover. An echoed prompt's first token has no value.
  struct Passage {
    TokenId first_prompt_token = kNoToken;
    std::span<const TokenLogprobs> prompt;
    std::span<const TokenLogprobs> reply;
  };

  // `text_offset` counts characters, and is advanced past the passage.
  void write_completion(JsonWriter& json, const Passage& passage, int alternatives, std::int64_t& text_offset) const;
  void write_chat(JsonWriter& json, std::span<const TokenLogprobs> positions, int alternatives) const;
  // The list that `write_chat` has as its content.
  void write_list(JsonWriter& json, std::span<const TokenLogprobs> positions, int alternatives) const;
  void write_prompt(JsonWriter& json, std::span<const TokenLogprobs> positions) const;

 private:
  std::string text_of(TokenId token) const;
  void write_alternatives(JsonWriter& json, const TokenLogprobs& position, int alternatives) const;
  void write_chat_token(JsonWriter& json, const Logprob& entry) const;

  const Tokenizer& tokenizer_;
  bool tokens_as_ids_;
};

}  // namespace outrider::server
