#include "server/api.h"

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
  explicit Api(Configuration settled)
      : config_(std::move(settled)),
        engine_(std::make_unique<Engine>(config_.engine)),
        adapters_(*engine_, config_.server),
        metrics_(config_.server.served_model_names.front(), engine_->info(), config_.engine),
        workers_(worker_count()),
        generations_(*engine_, metrics_, workers_, grammar_workers_, config_.server),
        service_{config_.server, config_.engine.model, unix_time(), *engine_, adapters_, metrics_, generations_},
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
    grammar_workers_.stop();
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
  const Configuration config_;
  std::unique_ptr<Engine> engine_;
  AdapterRegistry adapters_;
  Metrics metrics_;
  WorkerPool workers_;
  WorkerPool slow_workers_{2};
  WorkerPool grammar_workers_{worker_count()};
  Generations generations_;
  Service service_;
  Router router_;
  StatsLog stats_log_;
  int stuck_ticks_ = 0;
};

}  // namespace

std::vector<std::string> served_names(const Configuration& config) {
  const std::vector<std::string>& given = config.server.served_model_names;
  return given.empty() ? std::vector{config.engine.model} : given;
}

std::unique_ptr<http::Application> open_api(Configuration config) {
  config.server.served_model_names = served_names(config);
  config.engine.lora.enabled |= !config.server.lora_modules.empty();
  return std::make_unique<Api>(std::move(config));
}

}  // namespace outrider::server
