// The input's parts are a route's path, a body, and the names of the server's tool-call and reasoning parsers. The
// route runs as in a server, up to an engine that checks its requests but has no weights to run them.
#include <future>

#include "base/error.h"
#include "fuzz/harness.h"
#include "fuzz/short_renders.h"
#include "server/adapter_registry.h"
#include "server/chat/reply_options.h"
#include "server/generation/generations.h"
#include "server/logs/rejection_log.h"
#include "server/logs/request_log.h"
#include "server/metrics/metrics.h"
#include "server/responses/response_store.h"
#include "server/routing/route_table.h"
#include "server/worker_pool.h"

namespace outrider::fuzz {
namespace {

using namespace server;

std::filesystem::path write_model() {
  put_file("config.json", R"({"model_type": "idefics3", "text_config": {"model_type": "llama", "vocab_size": 261,
      "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
      "max_position_embeddings": 4096, "eos_token_id": 256, "num_labels": 1}, "vision_config": {"hidden_size": 16,
      "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16, "patch_size": 4}})");
  std::string vocabulary = R"("</s>": 256, "ab": 257)";
  for (int byte = 0; byte < 256; ++byte) vocabulary += fmt::format(R"(, "<0x{0:02X}>": {0})", byte);
  put_file("tokenizer.json", R"({"decoder": {"type": "ByteFallback"},
      "model": {"type": "BPE", "byte_fallback": true, "vocab": {)" +
                                 vocabulary + "}}}");
  put_file("tokenizer_config.json",
           R"({"eos_token": "</s>", "additional_special_tokens": ["<think>", "<tool_call>", "<image>"]})");
  put_file("chat_template.jinja",
           "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{{ m.tool_calls }}</s>{% endfor %}");
  return folder();
}

// LoRA is off and the one allowed domain is no host's name, so no body can make the server read a path or connect.
Configuration configuration(const char* convert) {
  return {
      .engine = {.model = write_model(),
                 .load_format = "dummy",
                 .threads = 1,
                 .device = "cpu",
                 .pooling = {.convert = convert},
                 .images = {.processor_cache_gb = 0, .allowed_domains = {"/"}}},
      .server = {
          .served_model_names = {"model"}, .allow_runtime_lora_updating = true, .trust_request_chat_template = true}};
}

struct Server {
  explicit Server(const char* convert) : config(configuration(convert)) {}

  Configuration config;
  Engine engine{config.engine, Engine::PlanOnly()};
  AdapterRegistry adapters{engine, config.server};
  Metrics metrics{"model", engine.info(), config.engine};
  WorkerPool workers{1};
  RequestLog log{config, workers};
  RejectionLog rejections{config.server};
  Generations generations{engine, {metrics, log, rejections, nullptr}, {workers, workers, workers}, config.server};
  ResponseStore responses;
  Service service{config.server, config.engine.model, 0,        engine, adapters, metrics,
                  generations,   config.engine,       responses};

  void wait_until_idle() {
    const auto idle = std::make_shared<std::promise<void>>();
    workers.post([idle] { idle->set_value(); });
    idle->get_future().wait();
  }
};

// They are never destroyed, as they use objects that are made after them.
Server& server_for(std::string_view path) {
  static Server& generator = *new Server("auto");
  static Server& embedder = *new Server("embed");
  static Server& classifier = *new Server("classify");
  if (path == "/v1/embeddings" || path == "/pooling" || path.ends_with("/score")) return embedder;
  return path == "/classify" || path.ends_with("/rerank") ? classifier : generator;
}

struct Client final : http::Responder {
  void send(http::Response response) override { responses.push_back(std::move(response)); }
  void resume() override {}
  void on_disconnect(std::function<void()> /*callback*/) override {}

  std::vector<http::Response> responses;
};

http::Response post(Server& server, const Route& route, std::string_view body) {
  const auto client = std::make_shared<Client>();
  const Call call{{"POST", std::string(route.path), {{"content-type", "application/json"}}, std::string(body)}, client};
  try {
    const ShortRenders limit;
    route.handler(server.service, call);
  } catch (const Error& error) {
    call.respond(ApiError::from(error).response());
  }
  server.wait_until_idle();
  require(client->responses.size() == 1, "a request is answered once");
  return std::exchange(client->responses, {}).front();
}

}  // namespace

void run(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input, 4);
  const Route* route = find_route("POST", parts[0]);
  if (route == nullptr) fail("there is no such route");
  Server& server = server_for(route->path);
  ServerOptions& options = server.config.server;
  options.tool_call_parser = parts[2];
  options.reasoning_parser = parts[3];
  settle_reply_options(options);

  http::Response response = post(server, *route, parts[1]);
  if (response.stream) require(!response.stream(response.body), "a stream ends when its request fails");
  require(server.generations.load() == 0, "a request that has ended is forgotten");
  if (response.body.find("has no weights to run") != std::string::npos) return;
  require(response.status < 500 && !response.stream, "only the server's own faults are its errors: " + response.body);
  if (response.status != 200 && !route->path.ends_with("_lora_adapter")) fail("{}", response.body);
}

}  // namespace outrider::fuzz
