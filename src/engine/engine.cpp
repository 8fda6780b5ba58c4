#include "outrider/engine.h"

#include <future>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/start_thread.h"
#include "engine/admission.h"
#include "engine/balancer.h"
#include "engine/images/image_processor.h"
#include "engine/loading/adapter_opener.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/id_tokenizer.h"
#include "engine/loading/loaded_model.h"
#include "engine/loading/weight_changes.h"
#include "engine/stats.h"
#include "engine/step_loop.h"
#include "runner/secondary_rank.h"

namespace outrider {
namespace {

Executors open_ranks(const EngineOptions& options) {
  serve_if_secondary_rank(options);
  const parallel::Layout layout = layout_of(options);
  Executors executors;
  for (int replica = 0; replica < layout.replicas; ++replica)
    executors.push_back(std::make_unique<Executor>(device_options(options), layout, replica));
  return executors;
}

// The claim ends before the client hears of that, so that its next request finds the replica free.
OutputSink with_claim(OutputSink sink, std::shared_ptr<void> claim, int samples) {
  const auto open = std::make_shared<std::pair<std::shared_ptr<void>, int>>(std::move(claim), samples);
  return [sink = std::move(sink), open](OutputDelta delta) {
    if (delta.finish && --open->second == 0) open->first.reset();
    sink(std::move(delta));
  };
}

}  // namespace

struct Engine::Impl {
  Impl(const EngineOptions& options, LoadedModel::Stage stage)
      : loaded(options, open_ranks(options), stage),
        adapters(loaded, options),
        admission(loaded, options),
        balancer(loaded.info.replicas, std::int64_t{loaded.info.cache_blocks} * loaded.info.block_size) {
    if (stage != LoadedModel::Stage::kLoaded) return;
    std::vector<Pulse*> pulses;
    const std::scoped_lock lock(failing);  // A loop may lose its ranks before the others are made.
    for (const auto& replica : loaded.replicas) {
      step_loops.push_back(std::make_unique<StepLoop>(loaded, loaded.served_options, replica->index,
                                                      [this](const std::string& reason) { give_up(reason); }));
      pulses.push_back(&step_loops.back()->pulse());
    }
    // A lone CPU has nothing to hang on, and may only be short of memory or time.
    if (loaded.info.ranks == 1 && loaded.info.uses_host_memory) return;
    watchdog.emplace(
        pulses, [this] { return loaded.first().executor->stalled_seconds(); },
        [this](const std::string& reason) {
          is_hung = true;
          give_up(reason);
        });
  }

  // The threads that load adapters work with the opener.
  ~Impl() {
    watchdog.reset();
    for (const auto& loop : step_loops) loop->stop();
    for (const auto& replica : loaded.replicas) replica->adapters.reset();
  }

  const std::vector<std::unique_ptr<StepLoop>>& loops() const {
    if (step_loops.empty()) fail("this engine was made only to plan, and has no weights to run");
    return step_loops;
  }

  StepLoop& first_loop() const { return *loops().front(); }

  // All at once.
  void for_each_loop(const std::function<void(StepLoop&, Replica&)>& work) const {
    loaded.for_each_replica([&](Replica& replica) { work(*loops()[replica.index], replica); });
  }

  void give_up(const std::string& reason) {
    const std::scoped_lock lock(failing);
    if (failure) return;
    log::error("the engine cannot go on: {}", failure.emplace(reason));
    for (const auto& loop : step_loops) loop->fail(reason);
    if (failure_observer) failure_observer(reason);
  }

  // For a member that waits for the replicas' threads. A hung one may yet wake and use the waiter's frames, so those
  // are on a thread that can be left behind.
  template <typename Member, typename... Arguments>
  auto unless_hung(Member member, Arguments... arguments) {
    std::packaged_task task([=, this] { return (this->*member)(arguments...); });
    auto result = task.get_future();
    std::thread waiter = start_thread(std::move(task));
    while (result.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      const std::scoped_lock lock(failing);
      if (!is_hung || !failure) continue;
      waiter.detach();
      throw DeviceLost(*failure);
    }
    waiter.join();
    return result.get();
  }

  void pause(PauseMode mode);
  void sleep(PauseMode mode);
  void wake_up();
  void update_weights(const std::string& folder);
  std::vector<float> read_matrix(TokenMatrix matrix, const std::shared_ptr<Adapter>& adapter);

  // If one replica fails to change, those that have are changed back, so that all still give the same replies.
  void change_all(const std::function<void(Replica&)>& change, const std::function<void(Replica&)>& undo) {
    std::vector<std::atomic<bool>> has_changed(loaded.replicas.size());
    try {
      for_each_loop([&](StepLoop& loop, Replica& replica) {
        loop.change_model([&] { change(replica); });
        has_changed[replica.index] = true;
      });
    } catch (const std::exception&) {
      try {
        for_each_loop([&](StepLoop& loop, Replica& replica) {
          if (has_changed[replica.index]) loop.change_model([&] { undo(replica); });
        });
      } catch (const std::exception& error) {
        give_up(fmt::format("the replicas no longer have the same weights: {}", error.what()));
      }
      throw;
    }
  }

  // Waits for them to be loaded.
  std::shared_ptr<const AdapterWeights> weights_of(const ServedAdapter& adapter) const {
    Residency& residency = *loaded.first().adapters;
    const Residency::Lease lease = residency.acquire(adapter.weights.front());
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
  Balancer balancer;
  std::mutex observing;
  std::mutex failing;  // Guards the next two.
  std::optional<std::string> failure;
  StepLoop::FailureObserver failure_observer;
  std::atomic<bool> is_hung = false;
  std::vector<std::unique_ptr<StepLoop>> step_loops;
  std::optional<Watchdog> watchdog;
};

void Engine::Impl::pause(PauseMode mode) {
  for_each_loop([&](StepLoop& loop, Replica& /*replica*/) { loop.pause(mode); });
}

void Engine::Impl::sleep(PauseMode mode) {
  const std::scoped_lock lock(changing);
  if (loaded.first().is_asleep) return;
  first_loop().between_steps([&] { require_wakeable(loaded.first()); });
  for_each_loop([&](StepLoop& loop, Replica& replica) {
    loop.pause(mode, StepLoop::kSleep);
    loop.change_model([&] {
      loop.resume(StepLoop::kSleep);  // No step can run before this has ended.
      put_to_sleep(loaded, replica);
    });
  });
}

void Engine::Impl::wake_up() {
  const std::scoped_lock lock(changing);
  if (!loaded.first().is_asleep) return;
  change_all([&](Replica& replica) { outrider::wake_up(loaded, replica); },
             [&](Replica& replica) { put_to_sleep(loaded, replica); });
}

void Engine::Impl::update_weights(const std::string& folder) {
  const std::scoped_lock lock(changing);
  NewWeights update;
  first_loop().between_steps([&] { update = plan_weight_update(loaded, folder); });
  const NewWeights old{loaded.worker().spec(), loaded.worker().draft_spec()};
  const std::uint64_t old_stamp = loaded.first().weights_stamp;
  const bool was_asleep = loaded.first().is_asleep;
  const auto undo = [&](Replica& replica) {
    if (stamp_weights(old.model) != old_stamp) fail("the old ones' files have changed");
    outrider::update_weights(loaded, replica, old);
    if (was_asleep) put_to_sleep(loaded, replica);
  };
  change_all([&](Replica& replica) { outrider::update_weights(loaded, replica, update); }, undo);
}

std::vector<float> Engine::Impl::read_matrix(TokenMatrix matrix, const std::shared_ptr<Adapter>& adapter) {
  StepLoop& loop = first_loop();
  const std::scoped_lock lock(changing);
  if (loaded.first().is_asleep) fail("the engine is asleep; wake it up first");
  const int tokens = admission.vocabulary_of({.adapter = adapter}).size;
  const auto weights = adapter ? weights_of(static_cast<const ServedAdapter&>(*adapter)) : nullptr;
  std::vector<float> values;
  loop.between_steps([&] {
    values = loaded.first().executor->read_matrix(matrix == TokenMatrix::kHead, tokens, weights ? *weights->id : 0);
  });
  return values;
}

Engine::Engine(const EngineOptions& options) {
  validate_options(options);
  impl_ = std::make_unique<Impl>(options, LoadedModel::Stage::kLoaded);
}

Engine::Engine(const EngineOptions& options, PlanOnly /*tag*/) {
  validate_options(options);
  impl_ = std::make_unique<Impl>(options, LoadedModel::Stage::kPlanned);
}

// A thread that hangs can be neither joined nor robbed of what it uses.
Engine::~Engine() {
  if (impl_->is_hung) std::ignore = impl_.release();
}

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
  int replica = 0;
  if (impl_->loops().size() > 1) {
    Balancer::Choice choice = impl_->balancer.choose(request);
    replica = choice.replica;
    sink = with_claim(std::move(sink), std::move(choice.claim), request.pooling ? 1 : request.params.n);
  }
  auto sequences = impl_->admission.admit(std::move(request), std::move(sink));
  const RequestId id = sequences.front()->request->id;
  impl_->loops()[replica]->add(std::move(sequences));
  return id;
}

void Engine::abort(RequestId id) {
  for (const auto& loop : impl_->loops()) loop->abort(id);
}

void Engine::reset_prefix_cache() { impl_->admission.reset_prefix_cache(); }

void Engine::pause(PauseMode mode) { impl_->unless_hung(&Impl::pause, mode); }

void Engine::resume() {
  for (const auto& loop : impl_->loops()) loop->resume();
}

bool Engine::is_paused() const { return impl_->first_loop().is_paused(); }

void Engine::sleep(PauseMode mode) { impl_->unless_hung(&Impl::sleep, mode); }

void Engine::wake_up() { impl_->unless_hung(&Impl::wake_up); }

void Engine::update_weights(const std::string& folder) { impl_->unless_hung(&Impl::update_weights, folder); }

bool Engine::is_sleeping() const { return stats().is_sleeping; }

std::vector<float> Engine::read_matrix(TokenMatrix matrix, const std::shared_ptr<Adapter>& adapter) {
  return impl_->unless_hung(&Impl::read_matrix, matrix, adapter);
}

EngineStats Engine::stats() const {
  std::vector<EngineStats> all;
  for (const auto& loop : impl_->loops()) all.push_back(loop->stats());
  EngineStats total = total_of(all);
  if (const ImageProcessor* images = image_processor()) {
    total.image_cache_queries = images->queries();
    total.image_cache_hits = images->hits();
  }
  return total;
}

bool Engine::healthy() const { return std::ranges::all_of(impl_->loops(), &StepLoop::healthy); }

void Engine::on_step(std::function<void(int tokens)> observer) {
  const auto one_at_a_time = [impl = impl_.get(), observer = std::move(observer)](int tokens) {
    const std::scoped_lock lock(impl->observing);
    if (observer) observer(tokens);
  };
  for (const auto& loop : impl_->loops()) loop->on_step(one_at_a_time);
}

void Engine::on_failure(std::function<void(const std::string& reason)> observer) {
  const std::scoped_lock lock(impl_->failing);
  impl_->failure_observer = std::move(observer);
  if (impl_->failure_observer && impl_->failure) impl_->failure_observer(*impl_->failure);
}

double Engine::measure_bandwidth() const {
  std::atomic<double> bandwidth = 0;
  impl_->for_each_loop([&](StepLoop& loop, Replica& replica) {
    loop.between_steps([&] { bandwidth += replica.executor->measure_bandwidth(); });
  });
  return bandwidth;
}

void serve_if_secondary_rank(const EngineOptions& options) {
  const parallel::Layout layout = layout_of(options);
  if (!parallel::is_secondary_rank(layout.ranks())) return;
  validate_options(options);
  const auto work = [&](int replica) {
    while (true) work_as_secondary_rank(parallel::join_group(device_options(options), layout, replica), layout, true);
  };
  for (int replica = 1; replica < layout.replicas; ++replica) {
    std::thread([=] {
      try {
        work(replica);
      } catch (const std::exception& error) {
        log::error("{}", error.what());
        std::_Exit(EXIT_FAILURE);
      }
    }).detach();
  }
  work(0);
}

const char* version() { return OUTRIDER_VERSION; }

}  // namespace outrider
