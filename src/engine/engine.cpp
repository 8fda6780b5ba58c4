#include "outrider/engine.h"

#include <utility>

#include "device/open_device.h"
#include "engine/adapter_opener.h"
#include "engine/admission.h"
#include "engine/loaded_model.h"
#include "engine/step_loop.h"

namespace outrider {

struct Engine::Impl {
  explicit Impl(const EngineOptions& options)
      : loaded(options, open_device(device_options(options))),
        adapters(loaded, options),
        admission(loaded, options),
        loop(loaded, options) {}

  // The thread that loads adapters works with the opener.
  ~Impl() {
    loop.stop();
    loaded.adapters.reset();
  }

  LoadedModel loaded;
  AdapterOpener adapters;
  Admission admission;
  StepLoop loop;
};

Engine::Engine(const EngineOptions& options) {
  validate_options(options);
  impl_ = std::make_unique<Impl>(options);
}

Engine::~Engine() = default;

const EngineInfo& Engine::info() const { return impl_->loaded.info; }

const Tokenizer& Engine::tokenizer() const { return *impl_->loaded.tokenizer; }

const ChatTemplate& Engine::chat_template() const { return *impl_->loaded.chat_template; }

std::shared_ptr<Adapter> Engine::open_adapter(const AdapterSource& source, bool load_now) {
  return impl_->adapters.open(source, load_now);
}

void Engine::validate(const Request& request) const { impl_->admission.validate(request); }

RequestId Engine::submit(Request request, OutputSink sink) {
  auto sequences = impl_->admission.admit(std::move(request), std::move(sink));
  const RequestId id = sequences.front()->request->id;
  impl_->loop.add(std::move(sequences));
  return id;
}

void Engine::abort(RequestId id) { impl_->loop.abort(id); }

void Engine::reset_prefix_cache() { impl_->admission.reset_prefix_cache(); }

EngineStats Engine::stats() const { return impl_->loop.stats(); }

bool Engine::healthy() const { return impl_->loop.healthy(); }

void Engine::on_step(std::function<void(int tokens)> observer) { impl_->loop.on_step(std::move(observer)); }

double Engine::measure_bandwidth() const { return open_device({.threads = info().threads})->measure_bandwidth(); }

const char* version() { return OUTRIDER_VERSION; }

}  // namespace outrider
