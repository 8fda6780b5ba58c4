#include <algorithm>

#include "base/error.h"
#include "sampling/validation.h"
#include "server/generation/generations.h"
#include "server/openai/completion_format.h"
#include "server/openai/openai_request.h"
#include "server/openai/structured_request.h"
#include "server/prompt_tokens.h"
#include "server/routes/routes.h"
#include "server/wire/field_checks.h"

namespace outrider::server::routes {
namespace {

constexpr int kDefaultMaxTokens = 16;
constexpr std::int64_t kMaxChoices = 65536;

// Each is a string or a list of token ids.
std::vector<Field> read_prompts(const Field& prompt, int n) {
  const bool single = prompt.is_string() || prompt.is_token_list();
  if (!single && (!prompt.is_array() || prompt.is_blank())) {
    prompt.expected("a string, a list of token ids, or a list of either");
  }
  const std::vector<Field> prompts = single ? std::vector{prompt} : prompt.items();
  if (std::ssize(prompts) * std::max(n, 1) > kMaxChoices) {
    reject(n > 1 ? "n" : "prompt", "{} prompt(s) times n = {} is more than {} choices; split the request",
           prompts.size(), n, kMaxChoices);
  }
  return prompts;
}

// The engine sees one prompt at a time.
void limit_samples(const std::vector<Request>& requests, int n) {
  std::int64_t tokens = 0;
  for (const Request& request : requests) tokens += std::ssize(request.prompt);
  if (requests.size() > 1 && n > 1 && tokens * n > kMostSampledPromptTokens) {
    reject("n", "n times the prompts' {} tokens is more than {}; split the request", tokens, kMostSampledPromptTokens);
  }
}

// Clients that also speak the chat API send a boolean.
std::optional<int> read_logprobs(const Field& field) {
  if (!field.is_boolean()) return field.optional<int>();
  return field.get<bool>() ? std::optional(1) : std::nullopt;
}

}  // namespace

void completions(const Service& service, const Call& call) {
  const Body body(call.request);
  const ServedModel model = service.find_model(body["model"]);
  const ReplyOptions reply = read_reply_options(body, call, service, model, "cmpl-");
  const bool echo = body["echo"].value_or(false);
  const bool add_special_tokens = body["add_special_tokens"].value_or(true);
  const Overlong overlong = read_overlong(body);

  Request shared = read_request(body, model);
  SamplingParams& params = shared.params;
  DemandedForm form = read_structured_output(body);
  params.structured_output = std::move(form.output);
  if (const Field most = body["max_tokens"]) params.max_tokens = read_upper_bound(most);
  if (params.max_tokens == 0 && !echo) reject("max_tokens", "max_tokens must be at least 1, or 0 together with echo");
  params.logprobs = read_logprobs(body["logprobs"]);
  if (echo && !params.prompt_logprobs) {
    params.prompt_logprobs = params.logprobs;
  }
  // An explicit null lifts the API's default.
  const std::optional<int> fallback =
      body["max_tokens"].is_given() ? model.info.default_params.max_tokens : kDefaultMaxTokens;

  Job job{.stream = reply.stream, .field_names = {{"structured_outputs", form.field}}};
  std::vector<EchoedPrompt> prompts;
  const std::vector<Field> given = read_prompts(body["prompt"], params.candidates());
  limit_copies(body, "prompt", given.size());
  for (const Field& field : given) {
    Request& request = job.requests.emplace_back(shared);
    request.prompt = field.is_string()
                         ? prompt_tokens(model, field.get<std::string>(), add_special_tokens, overlong, "prompt")
                         : field.get<std::vector<TokenId>>();
    const bool as_written = !fit_to_context(request, body, model, fallback) && field.is_string();
    EchoedPrompt& prompt = prompts.emplace_back();
    if (echo || reply.token_ids) prompt.tokens = request.prompt;
    if (echo && model.info.has_tokenizer) {
      prompt.text =
          as_written ? field.get<std::string>() : model.tokenizer.decode(prompt.tokens, {.skip_special_tokens = false});
    }
  }
  limit_samples(job.requests, params.candidates());
  job.format = make_completion_format(reply, model.tokenizer, std::move(prompts), params, echo);
  service.generations.start(call, std::move(job));
}

}  // namespace outrider::server::routes
