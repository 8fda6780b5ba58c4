// What vLLM serves only in its development mode, mostly for training loops.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/routes/routes.h"
#include "server/wire/field.h"

namespace outrider::server::routes {
namespace {

void answer(const Call& call, const Json& body) {
  call.respond(json_response(body.dump(-1, ' ', false, Json::error_handler_t::replace)));
}

Engine::PauseMode read_pause_mode(const http::Request& request) {
  const std::string mode = request.parameter("mode");
  if (mode == "keep") return Engine::PauseMode::kKeep;
  if (mode == "wait" || request.is_set("wait_for_inflight_requests")) return Engine::PauseMode::kWait;
  if (!mode.empty() && mode != "abort") reject("mode", "mode must be abort, wait or keep");
  return Engine::PauseMode::kAbort;
}

}  // namespace

void reset_prefix_cache(const Service& service, const Call& call) {
  service.engine.reset_prefix_cache();
  answer(call, {{"success", true}});
}

// It has the settings that trainers read, and no secret.
void server_info(const Service& service, const Call& call) {
  const EngineOptions& options = service.engine_options;
  const EngineInfo& info = service.engine.info();
  const Json model{{"model", service.model_source},
                   {"dtype", "torch." + info.float_dtype},
                   {"quantization", info.dtype == info.float_dtype ? Json() : Json(info.dtype)},
                   {"max_model_len", info.max_model_len},
                   {"logprobs_mode", options.logprobs_mode},
                   {"return_sampling_mask", service.options.return_sampling_mask}};
  const Json lora{{"max_loras", info.max_loras},
                  {"max_lora_rank", options.lora.max_rank.value_or(std::numeric_limits<int>::max())}};
  const Json parallel{{"tensor_parallel_size", info.ranks / info.stages},
                      {"pipeline_parallel_size", info.stages},
                      {"data_parallel_size", info.replicas}};
  const Json config{{"model_config", model},
                    {"lora_config", info.max_loras > 0 ? lora : Json()},
                    {"parallel_config", parallel},
                    {"weight_transfer_config", nullptr}};
  answer(call, {{"vllm_config", config}});
}

void get_world_size(const Service& service, const Call& call) {
  const EngineInfo& info = service.engine.info();
  answer(call, {{"world_size", info.ranks * (call.request.is_set("include_dp", true) ? info.replicas : 1)}});
}

void pause(const Service& service, const Call& call) {
  const Engine::PauseMode mode = read_pause_mode(call.request);
  service.engine.pause(mode);
  if (mode != Engine::PauseMode::kKeep && call.request.is_set("clear_cache", true)) service.engine.reset_prefix_cache();
  answer(call, {{"status", "paused"}});
}

void resume(const Service& service, const Call& call) {
  service.engine.resume();
  answer(call, {{"status", "resumed"}});
}

void is_paused(const Service& service, const Call& call) { answer(call, {{"is_paused", service.engine.is_paused()}}); }

void sleep(const Service& service, const Call& call) {
  service.engine.sleep(read_pause_mode(call.request));
  call.respond({});
}

void wake_up(const Service& service, const Call& call) {
  service.engine.wake_up();
  call.respond({});
}

void is_sleeping(const Service& service, const Call& call) {
  answer(call, {{"is_sleeping", service.engine.is_sleeping()}});
}

void update_weights(const Service& service, const Call& call) {
  const Body body(call.request);
  if (!body["update_info"].is_blank())
    reject("update_info", "weights cannot be sent by NCCL; save them to a folder, and name that in weight_dir");
  const auto folder = body["weight_dir"].get<std::string>();
  try {
    service.engine.update_weights(folder);
  } catch (const Error& error) {
    if (!service.engine.healthy()) throw;
    reject("weight_dir", "The weights are not updated: {}", error.what());
  }
  answer(call, {{"status", "ok"}});
}

}  // namespace outrider::server::routes
