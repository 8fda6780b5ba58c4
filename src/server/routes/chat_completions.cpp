#include "base/error.h"
#include "server/chat/chat_prompt.h"
#include "server/chat/chat_request.h"
#include "server/generations.h"
#include "server/logprobs_writer.h"
#include "server/openai_request.h"
#include "server/routes/routes.h"

namespace outrider::server::routes {
namespace {

// How each choice's message begins.
struct Opening {
  std::string role;
  std::string echo;
};

class ChatFormat final : public OpenAiFormat {
 public:
  ChatFormat(const ReplyOptions& options, const Tokenizer& tokenizer, const Request& request, Opening opening)
      : OpenAiFormat(options, "chat.completion.chunk"),
        logprobs_(tokenizer, options.tokens_as_ids),
        alternatives_(alternatives_of(request.params)),
        opening_(std::move(opening)) {
    if (options.token_ids) prompt_ = request.prompt;
  }

  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override {
    std::string out;
    JsonWriter json = begin_reply(out, "chat.completion");
    for (const ChoiceDelta& choice : choices) {
      json.begin_object().field("index", choice.output.index).key("message").begin_object();
      json.field("role", opening_.role).field("content", opening_.echo + choice.output.text).field("refusal", nullptr);
      json.key("tool_calls").begin_array().end_array().field("reasoning", nullptr).end_object();
      end_choice(json, choice.output);
    }
    json.end_array().field("service_tier", nullptr).field("system_fingerprint", nullptr);
    write_usage(json, usage);
    if (!options().prompt_logprobs) json.field("prompt_logprobs", nullptr);
    if (!options().token_ids) json.field("prompt_token_ids", nullptr);
    write_prompt(json, choices.front().output);
    json.end_object();
    return out;
  }

  void write_delta(const ChoiceDelta& delta, std::string& out) override {
    if (delta.first) write_opening(delta, out);
    JsonWriter json = begin_chunk(out);
    json.begin_object().field("index", delta.output.index);
    json.key("delta").begin_object().field("content", delta.output.text).end_object();
    end_choice(json, delta.output);
    end_chunk(json.end_array(), delta.usage, out);
  }

 private:
  // Sent with the first token, not before: clients time the first chunk.
  void write_opening(const ChoiceDelta& delta, std::string& out) const {
    JsonWriter json = begin_chunk(out);
    json.begin_object().field("index", delta.output.index);
    json.key("delta").begin_object().field("role", opening_.role).field("content", opening_.echo).end_object();
    json.field("logprobs", nullptr).field("finish_reason", nullptr).end_object().end_array();
    write_prompt(json, delta.output);
    end_chunk(json, {delta.usage.prompt_tokens, delta.usage.cached_tokens}, out);
  }

  void end_choice(JsonWriter& json, const OutputDelta& output) const {
    if (alternatives_) {
      logprobs_.write_chat(json.key("logprobs"), output.logprobs, *alternatives_);
    } else {
      json.field("logprobs", nullptr);
    }
    write_finish(json, output.finish);
    json.key("token_ids");
    options().token_ids ? json.value(output.tokens) : json.value(nullptr);
    if (options().drafted) {
      json.key("drafted").begin_array();
      for (const bool drafted : output.drafted) json.value(drafted);
      json.end_array();
    }
    json.end_object();
  }

  void write_prompt(JsonWriter& json, const OutputDelta& output) const {
    if (options().prompt_logprobs) logprobs_.write_prompt(json.key("prompt_logprobs"), output.prompt_logprobs);
    if (options().token_ids) json.field("prompt_token_ids", prompt_);
  }

  LogprobsWriter logprobs_;
  std::optional<int> alternatives_;
  Opening opening_;
  std::vector<TokenId> prompt_;
};

std::string text_of(const Field& content) {
  if (!content.is_array()) return content.value_or<std::string>("");
  std::string text;
  for (const Field& part : content.items()) {
    if (!text.empty()) text += '\n';
    text += (part.is_string() ? part : part["text"]).value_or<std::string>("");
  }
  return text;
}

Opening read_opening(const Body& body, const ServerOptions& server) {
  const Field last = body["messages"].items().back();
  const auto last_role = last["role"].get<std::string>();
  Opening opening{.role = adds_generation_prompt(body) ? server.response_role : last_role};
  if (body["echo"].value_or(false) && last_role == opening.role) opening.echo = text_of(last["content"]);
  return opening;
}

}  // namespace

void chat_completions(const Service& service, const Call& call) {
  const Body body(call.request);
  ChatRequest chat = read_chat_request(body, service);
  const ReplyOptions reply = read_reply_options(body, call, service.options, chat.model, "chatcmpl-");
  Job job{.stream = reply.stream, .field_names = std::move(chat.field_names)};
  job.format =
      std::make_unique<ChatFormat>(reply, chat.model.tokenizer, chat.request, read_opening(body, service.options));
  job.requests.push_back(std::move(chat.request));
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
