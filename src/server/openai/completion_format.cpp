#include "server/openai/completion_format.h"

#include <algorithm>

#include "server/openai/logprobs_writer.h"

namespace outrider::server {
namespace {

class CompletionFormat final : public OpenAiFormat {
 public:
  CompletionFormat(const ReplyOptions& options, const Tokenizer& tokenizer, std::vector<EchoedPrompt> prompts,
                   const SamplingParams& params, bool echo)
      : OpenAiFormat(options, "text_completion"),
        logprobs_(tokenizer, options.tokens_as_ids),
        prompts_(std::move(prompts)),
        n_(params.n),
        alternatives_(alternatives_of(params)),
        echo_(echo),
        text_offsets_(prompts_.size() * std::max(n_, 0)) {}

  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_reply(out, "text_completion");
    for (const ChoiceDelta& choice : choices) write_choice(json, choice);
    write_totals(json.end_array(), usage);
    json.end_object();
    return out;
  }

  void write_delta(const ChoiceDelta& delta, std::string& out) override {
    JsonWriter json = begin_chunk(out);
    write_choice(json, delta);
    json.end_array();
    if (delta.output.finish) write_fingerprint(json);
    if (!options().continuous_usage) json.field("usage", nullptr);
    end_chunk(json, delta.usage, out);
  }

 private:
  void write_choice(JsonWriter& json, const ChoiceDelta& delta) {
    const OutputDelta& output = delta.output;
    const EchoedPrompt& prompt = prompts_[output.index / n_];
    const bool echoes = echo_ && delta.first;
    json.begin_object().field("index", output.index).field("text", echoes ? prompt.text + output.text : output.text);

    json.key("logprobs");
    if (alternatives_) {
      LogprobsWriter::Passage passage{.reply = output.logprobs};
      if (echoes) passage = {prompt.tokens.front(), output.prompt_logprobs, output.logprobs};
      logprobs_.write_completion(json, passage, *alternatives_, text_offsets_[output.index]);
    } else {
      json.value(nullptr);
    }
    write_finish(json, output.finish);

    json.key("token_ids");
    options().token_ids ? json.value(output.tokens) : json.value(nullptr);
    json.key("prompt_token_ids");
    (options().token_ids && delta.first) ? json.value(prompt.tokens) : json.value(nullptr);
    write_drafted(json, output);
    if (options().prompt_logprobs && delta.first) {
      logprobs_.write_prompt(json.key("prompt_logprobs"), output.prompt_logprobs);
    } else if (!options().stream) {
      json.field("prompt_logprobs", nullptr);
    }
    json.end_object();
  }

  LogprobsWriter logprobs_;
  std::vector<EchoedPrompt> prompts_;
  int n_;
  std::optional<int> alternatives_;
  bool echo_;
  std::vector<std::int64_t> text_offsets_;
};

}  // namespace

std::unique_ptr<ReplyFormat> make_completion_format(const ReplyOptions& options, const Tokenizer& tokenizer,
                                                    std::vector<EchoedPrompt> prompts, const SamplingParams& params,
                                                    bool echo) {
  return std::make_unique<CompletionFormat>(options, tokenizer, std::move(prompts), params, echo);
}

}  // namespace outrider::server
