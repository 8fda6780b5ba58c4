#include "runner/secondary_rank.h"

#include <pthread.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "base/log.h"
#include "parallel/messages.h"
#include "runner/channel.h"

namespace outrider {
namespace {

class CommandHandler {
 public:
  // It is given any `pipeline` only on the thread of the steps.
  CommandHandler(Worker& worker, Link& link, Pipeline* pipeline, message::Report& report)
      : worker_(worker), link_(link), pipeline_(pipeline), report_(report) {}

  void operator()(StepPlan& plan) const { worker_.runner().launch(std::move(plan), {}, {}); }
  void operator()(SamplingPlan& plan) const { worker_.runner().sample(std::move(plan), {}); }
  void operator()(message::Collect /*command*/) const { worker_.runner().collect(); }

  void operator()(message::LoadModel& command) const {
    const FetchedCheckpoints files(link_, command.checkpoints);
    files.localize(command.model.path, WeightRole::kModel);
    if (command.model.tower) files.localize(command.model.tower->mmproj, WeightRole::kModel);
    worker_.declare_model(command.model);
    if (command.draft) {
      files.localize(command.draft->path, WeightRole::kModel);
      worker_.declare_draft(*command.draft, nullptr);
    }
    (*this)(message::Reload{command.limits, command.blocks});
  }

  void operator()(message::Unload /*command*/) const { worker_.unload(); }
  void operator()(message::Restore /*command*/) const { worker_.restore(); }
  void operator()(const message::Reload& command) const {
    worker_.load(command.limits, command.blocks);
    report_.cache_format = worker_.cache_format();
  }

  void operator()(message::LoadAdapter& command) const {
    const FetchedCheckpoints files(link_, command.checkpoints);
    AdapterSpec& adapter = command.adapter;
    files.localize(adapter.path, WeightRole::kAdapter);
    files.localize(adapter.draft_adapter_path, WeightRole::kAdapter);
    if (adapter.draft) files.localize(adapter.draft->path, WeightRole::kModel);
    report_.loaded_bytes = worker_.load_adapter(command.id, worker_.declare_adapter(adapter, nullptr));
  }

  void operator()(const message::RemoveAdapters& command) const {
    for (const AdapterId id : command.ids) {
      worker_.remove_adapter(id);
      if (pipeline_ != nullptr) pipeline_->defer(Handover::RemovedAdapter{id});
    }
  }

  void operator()(const message::ReadMatrix& command) const {
    worker_.runner().read_matrix(command.is_head, command.tokens, command.adapter);
  }

  void operator()(const message::ReadCache& command) const {
    const CacheFormat format = worker_.cache_format();
    std::string& contents = report_.cache_contents;
    for (const CacheItem item : command.items) {
      const std::size_t first = contents.size();
      contents.resize(first + format.bytes_of(item));
      worker_.read_cache(item, reinterpret_cast<std::byte*>(contents.data() + first));
    }
  }

  void operator()(const message::WriteCache& command) const {
    const std::string contents = parallel::receive_text(link_, 0);
    const CacheFormat format = worker_.cache_format();
    for (const char* next = contents.data(); const CacheItem item : command.items)
      worker_.write_cache(item, reinterpret_cast<const std::byte*>(std::exchange(next, next + format.bytes_of(item))));
  }

  void operator()(message::ReportMemory /*command*/) const { report_.memory = worker_.device().memory(); }
  void operator()(message::MeasureBandwidth /*command*/) const {
    report_.bandwidth = worker_.device().measure_bandwidth();
  }
  void operator()(message::Synchronize /*command*/) const { worker_.synchronize(); }
  void operator()(message::Stop /*command*/) const {
    if (pipeline_ != nullptr) pipeline_->stop();
  }

 private:
  Worker& worker_;
  Link& link_;
  Pipeline* pipeline_;
  message::Report& report_;
};

void serve(Worker& worker, Link& link, Pipeline* pipeline) {
  serve_commands(link, [&](message::Command& command, message::Report& report) {
    std::visit(CommandHandler(worker, link, pipeline, report), command);
  });
}

// A later stage hears of steps only from the stage before it.
void serve_steps(Worker& worker, Link& link, const parallel::Layout& layout) {
  if (worker.stage() > 0) return worker.pipeline()->relay([&](Handover& handover) { worker.relay(handover); });
  parallel::Subgroup first_stage(link, layout.tensor);
  serve(worker, first_stage, worker.pipeline());
}

void serve_or_leave(std::unique_ptr<Link>& link, bool is_process, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log::error("rank {} cannot go on: {}", link->rank(), error.what());
    if (is_process) std::_Exit(EXIT_FAILURE);
    link.reset();
  }
}

}  // namespace

void work_as_secondary_rank(parallel::Member member, const parallel::Layout& layout, bool is_process) {
  Worker worker(member, layout);
  const std::jthread loading([&] {
    pthread_setname_np(pthread_self(), "outrider-loader");
    serve_or_leave(member.loads, is_process, [&] { serve(worker, *member.loads, nullptr); });
  });
  serve_or_leave(member.steps, is_process, [&] { serve_steps(worker, *member.steps, layout); });
}

}  // namespace outrider
