#include "server/openai/tokens_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/rounding.h"
#include "server/openai/logprobs_writer.h"
#include "server/wire/base64.h"

namespace outrider::server {
namespace {

// A file of NumPy's, with a 16-bit integer for each position, layer and choice.
std::string npy_in_base64(std::span<const float> ids, int layers, int chosen) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr std::size_t kAlignment = 64;
  std::string header = fmt::format("{{'descr': '<u2', 'fortran_order': False, 'shape': ({}, {}, {})}}",
                                   ids.size() / layers / chosen, layers, chosen);
  const std::size_t before = kMagic.size() + sizeof(std::uint16_t);
  header.resize(round_up(before + header.size() + 1, kAlignment) - before, ' ');
  header.back() = '\n';
  std::string file(kMagic);
  const auto append = [&](std::uint16_t value) { file.append(reinterpret_cast<const char*>(&value), sizeof value); };
  append(header.size());
  file += header;
  for (const float id : ids) append(static_cast<std::uint16_t>(id));
  return to_base64(std::as_bytes(std::span(file)));
}

// vLLM has named a token by `token` up to 0.31, and by `token_id` since.
JsonWriter& begin_logprob(JsonWriter& json, const Logprob& entry) {
  constexpr float kLowest = -9999;
  json.begin_object().field("token", fmt::format("token_id:{}", entry.token)).field("token_id", entry.token);
  return json.field("logprob", double{std::max(entry.logprob, kLowest)}).field("rank", entry.rank);
}

void write_logprobs(JsonWriter& json, std::span<const TokenLogprobs> positions) {
  json.begin_object().key("content").begin_array();
  for (const auto& [chosen, top] : positions) {
    begin_logprob(json, chosen).key("top_logprobs").begin_array();
    begin_logprob(json, chosen).end_object();
    for (const Logprob& other : top) {
      if (other.token != chosen.token) begin_logprob(json, other).end_object();
    }
    json.end_array().end_object();
  }
  json.end_array().end_object();
}

class TokensFormat final : public OpenAiFormat {
 public:
  TokensFormat(const ReplyOptions& options, const Tokenizer& tokenizer, const Request& request, const EngineInfo& info)
      : OpenAiFormat(options, "generation.chunk"),
        prompt_writer_(tokenizer, options.tokens_as_ids),
        has_logprobs_(alternatives_of(request.params).has_value()),
        has_masks_(request.params.sampling_mask),
        layers_(info.layers),
        chosen_(request.hidden_states ? info.experts_per_token : 0) {}

  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_reply(out, "generation");
    for (const ChoiceDelta& choice : choices) write_choice(json, choice.output);
    json.end_array().field("request_id", options().id).key("prompt_logprobs");
    if (options().prompt_logprobs) {
      prompt_writer_.write_prompt(json, choices.front().output.prompt_logprobs);
    } else {
      json.value(nullptr);
    }
    write_totals(json, usage);
    json.end_object();
    return out;
  }

  void write_delta(const ChoiceDelta& delta, std::string& out) override {
    JsonWriter json = begin_chunk(out);
    write_choice(json, delta.output);
    json.end_array().field("request_id", options().id);
    end_chunk(json, delta.usage, out);
  }

 private:
  void write_choice(JsonWriter& json, const OutputDelta& output) const {
    json.begin_object().field("index", output.index).field("token_ids", output.tokens);
    write_finish(json, output.finish);
    if (has_logprobs_) {
      write_logprobs(json.key("logprobs"), output.logprobs);
    } else {
      json.field("logprobs", nullptr);
    }
    if (has_masks_) {
      json.key("sampling_mask").begin_array();
      for (const std::vector<TokenId>& mask : output.sampling_masks) json.value(mask);
      json.end_array();
    } else {
      json.field("sampling_mask", nullptr);
    }
    json.key("routed_experts");
    chosen_ > 0 ? json.value(npy_in_base64(output.hidden_states, layers_, chosen_)) : json.value(nullptr);
    json.end_object();
  }

  LogprobsWriter prompt_writer_;
  bool has_logprobs_;
  bool has_masks_;
  int layers_;
  int chosen_;  // Zero if no experts are reported.
};

}  // namespace

std::unique_ptr<ReplyFormat> make_tokens_format(const ReplyOptions& options, const Tokenizer& tokenizer,
                                                const Request& request, const EngineInfo& info) {
  return std::make_unique<TokensFormat>(options, tokenizer, request, info);
}

}  // namespace outrider::server
