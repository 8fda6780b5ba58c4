#include "server/pooling/pooling_call.h"

#include <utility>

#include "base/error.h"
#include "sampling/validation.h"
#include "server/generation/generations.h"
#include "server/prompt_tokens.h"
#include "server/wire/field_checks.h"

namespace outrider::server {
namespace {

constexpr std::size_t kMostInputs = 65536;
constexpr std::int64_t kMostValues = std::int64_t{1} << 26;
constexpr std::int64_t kBytesPerValue = 16;  // As a float, and as JSON.

class PoolingFormat final : public ReplyFormat {
 public:
  PoolingFormat(std::string id, std::string model, PoolingCall::WriteList write_list)
      : id_(std::move(id)), model_(std::move(model)), write_list_(std::move(write_list)) {}

  std::string whole(std::span<const ChoiceDelta> results, const Usage& usage) override {
    std::string out;
    JsonWriter json(out);
    json.begin_object().field("id", id_).field("object", "list").field("created", unix_time()).field("model", model_);
    write_list_(json, results);
    json.key("usage").begin_object().field("prompt_tokens", usage.prompt_tokens);
    json.field("total_tokens", usage.prompt_tokens).field("completion_tokens", 0).end_object().end_object();
    return out;
  }

  // Nothing is streamed.
  void write_delta(const ChoiceDelta& /*delta*/, std::string& /*out*/) override {}
  void write_end(const Usage& /*usage*/, std::string& /*out*/) override {}
  void write_error(const ApiError& /*error*/, std::string& /*out*/) override {}

 private:
  std::string id_;
  std::string model_;
  PoolingCall::WriteList write_list_;
};

Request read_shared(const Body& body, const ServedModel& model, PoolingTask task) {
  Request request{.params = {.max_tokens = 0}, .adapter = model.adapter};
  body["priority"].read(request.priority);
  body["cache_salt"].read(request.cache_salt);
  read_one_of(body["padding"], {"do_not_pad"}, "do_not_pad");
  const Field activation = body["use_activation"] ? body["use_activation"] : body["normalize"];
  request.pooling = {task, body["dimensions"].optional<int>(), activation.optional<bool>()};
  return request;
}

Json read_template_kwargs(const Body& body) {
  const Field given = body["chat_template_kwargs"];
  if (given) require_object(given);
  Json kwargs = given ? *given.json() : Json::object();
  if (const auto instruction = body["instruction"].optional<std::string>()) kwargs.emplace("instruction", *instruction);
  return kwargs;
}

PoolingText read_text_options(const Body& body, const Json& template_kwargs, const ServerOptions& server) {
  if (body["chat_template"] && !server.trust_request_chat_template)
    reject("chat_template", "chat_template is refused unless the server is started with --trust-request-chat-template");
  return {.truncation = body["truncate_prompt_tokens"].optional<int>(),
          .keeps_end = read_one_of(body["truncation_side"], {"left", "right"}, "right") == "left",
          .add_special_tokens = body["add_special_tokens"].value_or(!body["messages"]),
          .prompt_name = body["prompt_name"].optional<std::string>(),
          .most_query_tokens = body["max_tokens_per_query"].value_or(0),
          .most_document_tokens = body["max_tokens_per_doc"].value_or(0),
          .template_kwargs = &template_kwargs,
          .template_source = body["chat_template"].optional<std::string>()};
}

}  // namespace

PoolingCall::PoolingCall(const Service& service, const Call& call, const Body& body, PoolingTask task,
                         std::string field)
    : service_(service),
      call_(call),
      body_(body),
      field_(std::move(field)),
      model_(service.find_model(body["model"])),
      template_kwargs_(read_template_kwargs(body)),
      prompts_(service.engine, read_shared(body, model_, task),
               read_text_options(body, template_kwargs_, service.options),
               [this, cuts = body["max_tokens_per_query"] || body["max_tokens_per_doc"]](std::string_view text) {
                 return prompt_tokens(model_, text, false, cuts ? Overlong::kKeep : read_overlong(body_), "prompt");
               }) {}

void PoolingCall::add(const std::function<Request()>& make) {
  if (requests_.size() == kMostInputs) reject(field_, "A call may have {} inputs; split it", kMostInputs);
  try {
    const Request& request = requests_.emplace_back(make());
    // Before its salt has been copied for every input.
    if (requests_.size() == 1) service_.engine.validate(request);
    tokens_ += std::ssize(request.prompt);
  } catch (const InvalidRequest& error) {
    throw ApiError::from(error, {{"prompt", field_}});
  }
  const bool keeps_tokens = requests_.back().pooling->task == PoolingTask::kTokenEmbed;
  values_ = keeps_tokens ? tokens_ * model_.info.hidden_size : std::ssize(requests_) * model_.info.pooling->width;
  if (tokens_ > kMostSampledPromptTokens || values_ > kMostValues) {
    reject(field_, "A call may have {} tokens, and its reply {} numbers; split it", kMostSampledPromptTokens,
           kMostValues);
  }
}

void PoolingCall::add_text(const std::string& text) {
  add([&] { return prompts_.of_text(text); });
}

void PoolingCall::add_pair(const std::string& query, const std::string& document) {
  add([&] { return prompts_.of_pair(query, document); });
}

void PoolingCall::add_inputs() {
  if (const Field messages = body_["messages"]) {
    field_ = "messages";
    return add_text(
        model_.chat_template.render({.messages = messages.json(),
                                     .kwargs = &template_kwargs_,
                                     .add_generation_prompt = body_["add_generation_prompt"].value_or(false),
                                     .continue_final_message = body_["continue_final_message"].value_or(false),
                                     .template_source = body_["chat_template"].optional<std::string>()}));
  }
  const Field input = body_["input"];
  const bool is_single = input.is_string() || input.is_token_list();
  if (!is_single && (!input.is_array() || input.is_blank()))
    input.expected("a string, a list of token ids, or a list of either");
  for (const Field& item : is_single ? std::vector{input} : input.items()) {
    add([&] {
      return item.is_string() ? prompts_.of_text(item.get<std::string>())
                              : prompts_.of_tokens(item.get<std::vector<TokenId>>());
    });
  }
}

void PoolingCall::start(std::string_view id_prefix, WriteList write_list) {
  const std::string id = body_["request_id"].value_or(call_.id);
  service_.generations.start(call_, {.requests = std::move(requests_),
                                     .format = std::make_unique<PoolingFormat>(std::string(id_prefix) + id, model_.name,
                                                                               std::move(write_list)),
                                     .field_names = {{"prompt", field_}},
                                     .held_bytes = values_ * kBytesPerValue});
}

}  // namespace outrider::server
