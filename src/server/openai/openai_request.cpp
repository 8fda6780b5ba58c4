#include "server/openai/openai_request.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "engine/pooling/pooling_rules.h"
#include "engine/truncation.h"

namespace outrider::server {
namespace {

constexpr float kMaxLogitBias = 100;

struct LackingField {
  std::string_view name;
  std::string_view feature;
};

constexpr auto kLackingFields = std::to_array<LackingField>({
    {"suffix", "filling in the middle"},
    {"prompt_embeds", "prompt embeddings"},
    {"logits_processors", "Python plugins"},
    {"vllm_xargs", "Python plugins"},
    {"kv_transfer_params", "KV transfer"},
    {"ec_transfer_params", "KV transfer"},
    {"lora_request", "choosing an adapter this way; give its name as model"},
    {"audio", "audio"},
    {"multi_modal_data", "images in this form; make them parts of a chat's messages"},
    {"web_search_options", "searching the web"},
});

[[noreturn]] void refuse(std::string_view field, std::string_view feature) {
  reject(std::string(field), "{} is refused, because this server does not support {}", field, feature);
}

void refuse_lacking_features(const Body& body) {
  for (const auto& [name, feature] : kLackingFields) {
    if (!body[name].is_blank()) refuse(name, feature);
  }
  for (const Field& modality : body["modalities"].items()) {
    if (modality.get<std::string>() != "text") refuse("modalities", "replies other than text");
  }
}

// These change no reply, here or in a vLLM without experts or a watermark. They need only be well formed.
void check_idle_fields(const Body& body) {
  body["user"].optional<std::string>();
  body["session_id"].optional<std::string>();
  body["return_token_offsets"].optional<bool>();
  for (const auto& [name, least] : {std::pair("stream_interval", 1), std::pair("routed_experts_prompt_start", 0)}) {
    if (body[name].value_or(least) < least) reject(name, "{} must be at least {}", name, least);
  }
  if (static std::once_flag once; body["watermarking"].value_or(false)) {
    std::call_once(once, [] { log::warning("A request asks for a watermark, which this server does not add"); });
  }
}

std::map<TokenId, float> read_logit_bias(const Field& field) {
  std::map<TokenId, float> biases;
  for (const auto& [key, bias] : field.members()) {
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) {
      reject(field.name(), "the keys of logit_bias must be token ids, not '{:.64}'", key);
    }
    biases[token] = std::clamp(bias.get<float>(), -kMaxLogitBias, kMaxLogitBias);
  }
  return biases;
}

void read_sampling(const Body& body, SamplingParams& params) {
  body["n"].read(params.n);
  // Some clients send a best_of of 1 whatever n is.
  if (const int candidates = body["best_of"].value_or(0); candidates > params.n) params.best_of = candidates;
  body["use_beam_search"].read(params.use_beam_search);
  body["length_penalty"].read(params.length_penalty);
  body["early_stopping"].read(params.early_stopping);
  if (const auto seed = body["seed"].value_or<std::int64_t>(-1); seed != -1) params.seed = seed;
  body["temperature"].read(params.temperature);
  body["top_p"].read(params.top_p);
  body["top_k"].read(params.top_k);
  body["min_p"].read(params.min_p);
  body["repetition_penalty"].read(params.repetition_penalty);
  body["presence_penalty"].read(params.presence_penalty);
  body["frequency_penalty"].read(params.frequency_penalty);
  params.logit_bias = read_logit_bias(body["logit_bias"]);
  params.allowed_token_ids = body["allowed_token_ids"].optional<std::vector<TokenId>>();
  body["bad_words"].read(params.bad_words);
  body["speculation"].read(params.speculation);
  if (const int budget = body["thinking_token_budget"].value_or(-1); budget != -1)
    params.thinking_token_budget = budget;
}

void read_stops_and_output(const Body& body, SamplingParams& params) {
  body["min_tokens"].read(params.min_tokens);
  body["stop"].read(params.stop);
  body["stop_token_ids"].read(params.stop_token_ids);
  body["include_stop_str_in_output"].read(params.include_stop_str_in_output);
  body["ignore_eos"].read(params.ignore_eos);
  body["skip_special_tokens"].read(params.skip_special_tokens);
  body["spaces_between_special_tokens"].read(params.spaces_between_special_tokens);
  params.prompt_logprobs = body["prompt_logprobs"].optional<int>();
  body["logprob_token_ids"].read(params.logprob_token_ids);
  const Field repetition = body["repetition_detection"];
  repetition["min_pattern_size"].read(params.repetition_detection.min_pattern_size);
  repetition["max_pattern_size"].read(params.repetition_detection.max_pattern_size);
  repetition["min_count"].read(params.repetition_detection.min_count);
}

bool truncate_prompt(Request& request, const Body& body, int max_model_len) {
  const std::optional<int> asked = body["truncate_prompt_tokens"].optional<int>();
  if (!asked) return false;
  if (*asked == 0 || *asked < -1 || *asked > max_model_len) {
    reject("truncate_prompt_tokens", "truncate_prompt_tokens must be -1 or from 1 to {}, not {}", max_model_len,
           *asked);
  }
  const std::string side = body["truncation_side"].value_or<std::string>("left");
  if (side != "left" && side != "right") reject("truncation_side", "truncation_side must be left or right");

  const int kept = *asked == -1 ? room_for_prompt(max_model_len, request.params.max_tokens) : *asked;
  if (std::ssize(request.prompt) <= kept) return false;
  truncate(request, kept, side == "left");
  return true;
}

// Differs between servers whose release, model, types or kernels do, since those decide the bits of a reply.
std::optional<std::string> system_fingerprint(const Service& service) {
  const ServerOptions& server = service.options;
  if (server.fingerprint_mode == "none") return {};
  if (server.fingerprint_mode == "custom") return server.fingerprint_value;
  const EngineInfo& info = service.engine.info();
  const std::string choices = fmt::format("{} {} {} {} {}", service.model_source, info.architecture, info.dtype,
                                          info.cache_dtype, info.kernels + info.placement);
  return fmt::format("outrider-{}-{:08x}", version(), static_cast<std::uint32_t>(std::hash<std::string>()(choices)));
}

}  // namespace

Request read_request(const Body& body, const ServedModel& model) {
  check_task(model.info.pooling, std::nullopt);
  Request request{.params = model.info.default_params, .adapter = model.adapter};
  request.params.max_tokens.reset();
  read_sampling(body, request.params);
  read_stops_and_output(body, request.params);
  refuse_lacking_features(body);
  check_idle_fields(body);
  body["priority"].read(request.priority);
  body["cache_salt"].read(request.cache_salt);
  if (body["cache_salt"] && request.cache_salt.empty()) reject("cache_salt", "cache_salt must not be empty");
  return request;
}

ReplyOptions read_reply_options(const Body& body, const Call& call, const Service& service, const ServedModel& model,
                                std::string_view id_prefix) {
  const ServerOptions& server = service.options;
  const bool stream = body["stream"].value_or(false);
  const Field stream_options = body["stream_options"];
  if (!stream && !stream_options.is_blank()) reject("stream_options", "stream_options needs stream to be true");
  if (stream && body["prompt_logprobs"].value_or(0) != 0) {
    reject("prompt_logprobs", "prompt_logprobs cannot be streamed; set stream to false");
  }
  const bool forced = server.enable_force_include_usage;
  const bool include_usage = stream_options["include_usage"].value_or(false);
  const bool continuous_usage = stream_options["continuous_usage_stats"].value_or(false);
  const std::string id = body["request_id"].value_or(call.id);
  return {.id = std::string(id_prefix) + (call.request.header("x-request-id").empty() ? id : call.id),
          .model = model.name,
          .created = unix_time(),
          .stream = stream,
          .final_usage = forced || include_usage,
          .continuous_usage = forced || (include_usage && continuous_usage),
          .cached_tokens = server.enable_prompt_tokens_details,
          .token_ids = body["return_token_ids"].value_or(!model.info.has_tokenizer),
          .tokens_as_ids = body["return_tokens_as_token_ids"].value_or(server.return_tokens_as_token_ids),
          .prompt_logprobs = static_cast<bool>(body["prompt_logprobs"]),
          .drafted = body["return_drafted"].value_or(false),
          .timings = server.enable_per_request_metrics,
          .fingerprint = system_fingerprint(service)};
}

void limit_copies(const Body& body, const std::string& varying, std::size_t prompts) {
  constexpr std::size_t kMostCopiedBytes = std::size_t{128} << 20;
  if (prompts < 2) return;
  std::size_t bytes = 0;
  for (const auto& [name, field] : body.whole().members())
    bytes += name != varying && field ? field.json()->dump().size() : 0;
  if (bytes * prompts <= kMostCopiedBytes) return;
  reject(varying, "{} prompts times {} bytes of other fields is more than 128 MiB; split the request", prompts, bytes);
}

bool fit_to_context(Request& request, const Body& body, const ServedModel& model, std::optional<int> fallback) {
  const bool truncated = truncate_prompt(request, body, model.info.max_model_len);
  if (!request.params.max_tokens) request.params.max_tokens = fallback;
  return truncated;
}

}  // namespace outrider::server
