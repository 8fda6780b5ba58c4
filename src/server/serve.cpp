#include "server/serve.h"

#include <algorithm>
#include <cstdlib>

#include "base/host.h"
#include "base/log.h"
#include "server/adapter_registry.h"
#include "server/generations.h"
#include "server/http/server.h"
#include "server/metrics.h"
#include "server/router.h"
#include "server/stats_log.h"

namespace outrider::server {
namespace {

// Workers sleep unless a request is being read or a reply written. There are several even on a small machine, so that
// a few huge prompts do not hold up the rest.
int worker_count() { return std::clamp(usable_cores(), 4, 16); }

// The engine and everything around it.
class Api final : public http::Application {
 public:
  explicit Api(const Configuration& config)
      : engine_(std::make_unique<Engine>(config.engine)),
        adapters_(*engine_, config.server),
        metrics_(config.server.served_model_names.front(), engine_->info(), config.engine),
        workers_(worker_count()),
        generations_(*engine_, metrics_, workers_, config.server),
        service_{config.server, config.engine.model, unix_time(), *engine_, adapters_, metrics_, generations_},
        router_(service_, workers_, slow_workers_) {
    engine_->on_step([this](int tokens) { metrics_.record_step(tokens); });
  }

  // The workers call the engine, and the engine's last deltas reach the other members.
  ~Api() override {
    if (stuck_ticks_ > 0 && !engine_->healthy()) {
      log::error("The engine is stuck, so it is not waited for");
      std::_Exit(EXIT_FAILURE);
    }
    workers_.stop();
    slow_workers_.stop();
    engine_.reset();
  }

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override {
    router_.dispatch(std::move(request), std::move(responder));
  }

  http::Response refusal(int status, std::string_view reason) const override {
    return ApiError(status, "Bad Request", "", std::string(reason)).response();
  }

  void tick() override {
    if (!service_.options.disable_log_stats) stats_log_.update(engine_->stats());
    // A process that was suspended looks stuck for one tick.
    stuck_ticks_ = engine_->healthy() ? 0 : stuck_ticks_ + 1;
    if (stuck_ticks_ > 1) generations_.fail_all(ApiError::unavailable("the engine has stopped making progress"));
  }

 private:
  std::unique_ptr<Engine> engine_;
  AdapterRegistry adapters_;
  Metrics metrics_;
  WorkerPool workers_;
  WorkerPool slow_workers_{2};
  Generations generations_;
  Service service_;
  Router router_;
  StatsLog stats_log_;
  int stuck_ticks_ = 0;
};

void log_address(const http::Server& server, const ServerOptions& options) {
  if (server.is_loopback()) {
    log::info("Outrider {} listens on {}, for this machine only; --host 0.0.0.0 accepts others", version(),
              server.url());
  } else {
    log::info("Outrider {} listens on {}", version(), server.url());
    if (options.api_keys.empty())
      log::warning("Anyone who can reach this address may use it; --api-key requires a key");
  }
}

}  // namespace

void serve(Configuration config) {
  ServerOptions& options = config.server;
  if (options.served_model_names.empty()) options.served_model_names = {config.engine.model};
  config.engine.lora.enabled |= !options.lora_modules.empty();
  const Clock::time_point began = Clock::now();
  http::Server server(options.host, options.port);
  log_address(server, options);
  Api api(config);
  log::info("Serving {} at {}/v1, ready in {:.1f} s", options.served_model_names.front(), server.url(),
            std::chrono::duration<double>(Clock::now() - began).count());
  server.run(api, std::chrono::seconds(options.shutdown_timeout));
  log::info("Stopping");
}

}  // namespace outrider::server
