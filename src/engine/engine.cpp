#include "outrider/engine.h"

#include <thread>
#include <utility>

#include "base/error.h"
#include "engine/admission.h"
#include "engine/loading/adapter_opener.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/id_tokenizer.h"
#include "engine/loading/loaded_model.h"
#include "engine/loading/weight_changes.h"
#include "engine/step_loop.h"
#include "runner/secondary_rank.h"

namespace outrider {
namespace {

std::unique_ptr<Executor> open_ranks(const EngineOptions& options) {
  serve_if_secondary_rank(options);
  return std::make_unique<Executor>(device_options(options), options.tensor_parallel_size);
}

}  // namespace

struct Engine::Impl {
  Impl(const EngineOptions& options, LoadedModel::Stage stage)
      : loaded(options, open_ranks(options), stage), adapters(loaded, options), admission(loaded, options) {
    if (stage != LoadedModel::Stage::kLoaded) return;
    loaded.weights_stamp = stamp_weights(loaded.worker().spec());
    step_loop.emplace(loaded, loaded.served_options);
  }

  // The thread that loads adapters works with the opener.
  ~Impl() {
    if (step_loop) step_loop->stop();
    loaded.adapters.reset();
  }

  StepLoop& loop() {
    if (!step_loop) fail("this engine was made only to plan, and has no weights to run");
    return *step_loop;
  }

  // Waits for them to be loaded.
  std::shared_ptr<const AdapterWeights> weights_of(const ServedAdapter& adapter) const {
    Residency& residency = *loaded.adapters;
    const Residency::Lease lease = residency.acquire(adapter.weights);
    if (!lease) fail("other adapters leave no room for {}; try again when their requests end", adapter.origin.name);
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      const Residency::Status status = residency.status(lease);
      if (status.contents) return std::static_pointer_cast<const AdapterWeights>(status.contents);
      if (!status.error.empty()) fail("{}", status.error);
    }
  }

  LoadedModel loaded;
  AdapterOpener adapters;
  Admission admission;
  std::mutex changing;  // The weights.
  std::optional<StepLoop> step_loop;
};

Engine::Engine(const EngineOptions& options) {
  validate_options(options);
  impl_ = std::make_unique<Impl>(options, LoadedModel::Stage::kLoaded);
}

Engine::Engine(const EngineOptions& options, PlanOnly /*tag*/) {
  validate_options(options);
  impl_ = std::make_unique<Impl>(options, LoadedModel::Stage::kPlanned);
}

Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return impl_->loaded.info; }

const Tokenizer& Engine::tokenizer() const { return *impl_->loaded.tokenizer; }

const ChatTemplate& Engine::chat_template() const { return *impl_->loaded.chat_template; }

const ImageProcessor* Engine::image_processor() const { return impl_->loaded.images.get(); }

std::shared_ptr<Adapter> Engine::open_adapter(const AdapterSource& source, bool load_now) {
  return impl_->adapters.open(source, load_now);
}

void Engine::validate(const Request& request) const {
  if (!info().has_tokenizer) require_no_text(request.params);
  impl_->admission.validate(request);
}

bool Engine::is_compiled(const Request& request) const { return impl_->admission.is_compiled(request); }

RequestId Engine::submit(Request request, OutputSink sink) {
  if (!info().has_tokenizer) {
    require_no_text(request.params);
    request.params.detokenize = false;
  }
  auto sequences = impl_->admission.admit(std::move(request), std::move(sink));
  const RequestId id = sequences.front()->request->id;
  impl_->loop().add(std::move(sequences));
  return id;
}

void Engine::abort(RequestId id) { impl_->loop().abort(id); }

void Engine::reset_prefix_cache() { impl_->admission.reset_prefix_cache(); }

void Engine::pause(PauseMode mode) { impl_->loop().pause(mode); }

void Engine::resume() { impl_->loop().resume(); }

bool Engine::is_paused() const { return impl_->loop().is_paused(); }

void Engine::sleep(PauseMode mode) {
  const std::scoped_lock lock(impl_->changing);
  if (impl_->loaded.is_asleep) return;
  StepLoop& loop = impl_->loop();
  loop.between_steps([&] { require_wakeable(impl_->loaded); });
  const bool was_paused = loop.is_paused();
  loop.pause(mode);
  loop.change_model([&] {
    if (!was_paused) loop.resume();  // No step can run before this has ended.
    put_to_sleep(impl_->loaded);
  });
}

void Engine::wake_up() {
  const std::scoped_lock lock(impl_->changing);
  if (impl_->loaded.is_asleep) impl_->loop().change_model([&] { outrider::wake_up(impl_->loaded); });
}

void Engine::update_weights(const std::string& folder) {
  const std::scoped_lock lock(impl_->changing);
  NewWeights update;
  impl_->loop().between_steps([&] { update = plan_weight_update(impl_->loaded, folder); });
  impl_->loop().change_model([&] { outrider::update_weights(impl_->loaded, update); });
}

bool Engine::is_sleeping() const { return stats().is_sleeping; }

std::vector<float> Engine::read_matrix(TokenMatrix matrix, const std::shared_ptr<Adapter>& adapter) {
  StepLoop& loop = impl_->loop();
  const std::scoped_lock lock(impl_->changing);
  if (impl_->loaded.is_asleep) fail("the engine is asleep; wake it up first");
  const int tokens = impl_->admission.vocabulary_of({.adapter = adapter}).size;
  const auto weights = adapter ? impl_->weights_of(static_cast<const ServedAdapter&>(*adapter)) : nullptr;
  std::vector<float> values;
  loop.between_steps([&] {
    values = impl_->loaded.executor->read_matrix(matrix == TokenMatrix::kHead, tokens, weights ? *weights->id : 0);
  });
  return values;
}

EngineStats Engine::stats() const { return impl_->loop().stats(); }

bool Engine::healthy() const { return impl_->loop().healthy(); }

void Engine::on_step(std::function<void(int tokens)> observer) { impl_->loop().on_step(std::move(observer)); }

void Engine::on_failure(std::function<void(const std::string& reason)> observer) {
  impl_->loop().on_failure(std::move(observer));
}

double Engine::measure_bandwidth() const {
  double bandwidth = 0;
  impl_->loop().between_steps([&] { bandwidth = impl_->loaded.executor->measure_bandwidth(); });
  return bandwidth;
}

void serve_if_secondary_rank(const EngineOptions& options) {
  if (!parallel::is_secondary_rank(options.tensor_parallel_size)) return;
  validate_options(options);
  while (true) work_as_secondary_rank(parallel::join_group(device_options(options)), true);
}

const char* version() { return OUTRIDER_VERSION; }

}  // namespace outrider
