#include <algorithm>

#include "base/error.h"
#include "server/routes/routes.h"
#include "server/wire/api_error.h"
#include "server/wire/json_writer.h"

namespace outrider::server::routes {

void detokenize(const Service& service, const Call& call) {
  const Body body(call.request);
  const ServedModel model = service.find_model(body["model"]);
  const auto tokens = body["tokens"].get<std::vector<TokenId>>();
  const int vocab_size = std::max(model.vocab_size, model.tokenizer.vocab_size());
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocab_size)
      reject("tokens", "tokens must be from 0 to {}, not {}", vocab_size - 1, token);
  }
  const std::string text = model.tokenizer.decode(tokens, {.skip_special_tokens = false});

  std::string out;
  JsonWriter(out).begin_object().field("prompt", text).end_object();
  call.respond(json_response(std::move(out)));
}

}  // namespace outrider::server::routes
