#include "server/chat/chat_prompt.h"
#include "server/chat/completion_params.h"
#include "server/prompt_tokens.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"
#include "server/wire/json_writer.h"

namespace outrider::server::routes {

void tokenize(const Service& service, const Call& call) {
  const Body body(call.request);
  const ServedModel model = service.find_model(body["model"]);
  const std::vector<TokenId> tokens =
      body["messages"] ? tokenize_chat(read_chat_completion(body, body["messages"], service), body, service, call)
                       : prompt_tokens(model, body["prompt"].get<std::string>(),
                                       body["add_special_tokens"].value_or(true), Overlong::kKeep, "prompt");

  std::string out;
  JsonWriter json(out);
  json.begin_object().field("count", tokens.size()).field("max_model_len", model.info.max_model_len);
  json.field("tokens", tokens).key("token_strs");
  if (body["return_token_strs"].value_or(false)) {
    json.begin_array();
    for (const TokenId token : tokens) json.value(model.tokenizer.piece(token));
    json.end_array();
  } else {
    json.value(nullptr);
  }
  json.end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
