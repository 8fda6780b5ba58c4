// Tokens in and tokens out, for training loops.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/generation/generations.h"
#include "server/openai/openai_request.h"
#include "server/openai/structured_request.h"
#include "server/openai/tokens_format.h"
#include "server/routes/routes.h"
#include "server/wire/field_checks.h"

namespace outrider::server::routes {
namespace {

// As one object, whose fields are named as in a completion.
Body flattened(const Body& given) {
  const Field params = given["sampling_params"];
  if (!params.is_object()) params.expected("an object");
  Json fields = *params.json();
  for (const auto& [name, field] : given.whole().members()) {
    if (field && name != "sampling_params") fields[name] = *field.json();
  }
  return Body(std::move(fields));
}

// Without a filter, each would be the whole vocabulary.
bool has_mask(const SamplingParams& params) {
  return params.temperature == 0 || params.top_k > 0 || params.top_p < 1 || params.min_p > 0;
}

}  // namespace

void generate(const Service& service, const Call& call) {
  const Body body = flattened(Body(call.request));
  if (!body["features"].is_blank())
    reject("features", "features is refused, because images can be sent only as parts of a chat's messages");
  const ServedModel model = service.find_model(body["model"]);
  ReplyOptions reply = read_reply_options(body, call, service, model, "");
  Request request = read_request(body, model);
  request.prompt = body["token_ids"].get<std::vector<TokenId>>();
  SamplingParams& params = request.params;
  DemandedForm form = read_structured_output(body);
  params.structured_output = std::move(form.output);
  if (const Field most = body["max_tokens"]) params.max_tokens = read_upper_bound(most);
  params.logprobs = body["logprobs"].optional<int>();
  params.detokenize = !params.stop.empty();
  params.sampling_mask = service.options.return_sampling_mask && has_mask(params);
  if (service.options.enable_return_routed_experts && model.info.experts_per_token > 0)
    request.hidden_states = {.first_position = body["routed_experts_prompt_start"].value_or(0), .routed_experts = true};
  fit_to_context(request, body, model, model.info.default_params.max_tokens);

  Job job{.stream = reply.stream,
          .format = make_tokens_format(reply, model.tokenizer, request, model.info),
          .field_names = {{"structured_outputs", form.field}, {"prompt", "token_ids"}}};
  if (request.hidden_states) {
    const std::int64_t floats = std::ssize(request.prompt) * model.info.layers * model.info.experts_per_token;
    job.held_bytes = floats * std::int64_t{sizeof(float)} * std::clamp(params.candidates() - 1, 0, 1 << 16);
  }
  job.requests.push_back(std::move(request));
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
