#include "server/api.h"

#include <cstdlib>

#include "base/log.h"
#include "server/adapter_registry.h"
#include "server/chat/reply_options.h"
#include "server/generation/generations.h"
#include "server/http/server.h"
#include "server/logs/rejection_log.h"
#include "server/logs/request_log.h"
#include "server/logs/stats_log.h"
#include "server/metrics/metrics.h"
#include "server/responses/response_store.h"
#include "server/routing/router.h"
#include "server/traces/tracer.h"
#include "server/workers.h"

namespace outrider::server {
namespace {

// A process that was suspended looks stuck until the engine has finished a layer.
constexpr int kTicksOfDoubt = 5;

// The engine and everything around it.
class Api final : public http::Application {
 public:
  Api(Configuration settled, FailureObserver on_failure)
      : config_(std::move(settled)),
        tracer_(open_tracer(config_.server.otlp_traces_endpoint)),
        engine_(std::make_unique<Engine>(config_.engine)),
        adapters_(*engine_, config_.server),
        metrics_(config_.server.served_model_names.front(), engine_->info(), config_.engine),
        request_log_(config_, workers_.quick),
        rejection_log_(config_.server),
        generations_(*engine_, {metrics_, request_log_, rejection_log_, tracer_.get()},
                     {workers_.quick, workers_.large, workers_.grammars}, config_.server),
        service_{config_.server, config_.engine.model, unix_time(),    *engine_,  adapters_,
                 metrics_,       generations_,         config_.engine, responses_},
        router_(service_, workers_, rejection_log_),
        stats_log_(metrics_, !config_.server.disable_log_stats) {
    settle_reply_options(config_.server, *engine_);
    engine_->on_step([this](int tokens) { metrics_.record_step(tokens); });
    engine_->on_failure(std::move(on_failure));
  }

  // The workers call the engine, and the engine's last deltas reach the other members.
  ~Api() override {
    if (tracer_) tracer_->stop();
    if (stuck_ticks_ > 0 && !engine_->healthy()) {
      log::error("The engine is stuck, so it is not waited for");
      std::_Exit(EXIT_FAILURE);
    }
    workers_.stop();
    engine_.reset();
  }

  bool is_work(const http::Request& head) const override { return router_.is_work(head); }

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override {
    router_.dispatch(std::move(request), std::move(responder));
  }

  http::Response refusal(const http::Request& head, int status, std::string_view reason) const override {
    return router_.refusal(head, status, std::string(reason));
  }

  void end_streams(std::string_view reason) override { generations_.close(ApiError::unavailable(std::string(reason))); }

  void tick() override {
    rejection_log_.tick();
    stats_log_.update(engine_->stats());
    stuck_ticks_ = engine_->healthy() ? 0 : stuck_ticks_ + 1;
    if (stuck_ticks_ > kTicksOfDoubt)
      generations_.fail_all(ApiError::unavailable("the engine has stopped making progress"));
  }

 private:
  Configuration config_;
  const std::unique_ptr<Tracer> tracer_;  // Before the engine, so that a wrong endpoint is found at once.
  std::unique_ptr<Engine> engine_;
  AdapterRegistry adapters_;
  Metrics metrics_;
  Workers workers_;
  RequestLog request_log_;
  RejectionLog rejection_log_;
  Generations generations_;
  ResponseStore responses_;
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

std::unique_ptr<http::Application> open_api(Configuration config, FailureObserver on_failure) {
  check_reply_options(config.server);
  config.server.served_model_names = served_names(config);
  return std::make_unique<Api>(std::move(config), std::move(on_failure));
}

}  // namespace outrider::server
