#include "runner/secondary_rank.h"

#include <pthread.h>

#include <cstdlib>
#include <thread>
#include <utility>

#include "base/log.h"
#include "runner/channel.h"

namespace outrider {
namespace {

class CommandHandler {
 public:
  CommandHandler(Worker& worker, Link& link, message::Report& report) : worker_(worker), link_(link), report_(report) {}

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
    worker_.load(command.limits, command.blocks);
  }

  void operator()(message::Unload /*command*/) const { worker_.unload(); }
  void operator()(message::Restore /*command*/) const { worker_.restore(); }
  void operator()(const message::Reload& command) const { worker_.load(command.limits, command.blocks); }

  void operator()(message::LoadAdapter& command) const {
    const FetchedCheckpoints files(link_, command.checkpoints);
    AdapterSpec& adapter = command.adapter;
    files.localize(adapter.path, WeightRole::kAdapter);
    files.localize(adapter.draft_adapter_path, WeightRole::kAdapter);
    if (adapter.draft) files.localize(adapter.draft->path, WeightRole::kModel);
    report_.loaded_bytes = worker_.load_adapter(command.id, worker_.declare_adapter(adapter, nullptr));
  }

  void operator()(const message::RemoveAdapters& command) const {
    for (const AdapterId id : command.ids) worker_.remove_adapter(id);
  }

  void operator()(const message::ReadMatrix& command) const {
    worker_.runner().read_matrix(command.is_head, command.tokens, command.adapter);
  }

  void operator()(message::ReportMemory /*command*/) const { report_.memory = worker_.device().memory(); }
  void operator()(message::MeasureBandwidth /*command*/) const {
    report_.bandwidth = worker_.device().measure_bandwidth();
  }
  void operator()(message::Synchronize /*command*/) const { worker_.device().synchronize(); }
  void operator()(message::Stop /*command*/) const {}

 private:
  Worker& worker_;
  Link& link_;
  message::Report& report_;
};

void serve_or_leave(Worker& worker, std::unique_ptr<Link>& link, bool is_process) {
  try {
    serve_commands(*link, [&](message::Command& command, message::Report& report) {
      std::visit(CommandHandler(worker, *link, report), command);
    });
  } catch (const std::exception& error) {
    log::error("rank {} cannot go on: {}", link->rank(), error.what());
    if (is_process) std::_Exit(EXIT_FAILURE);
    link.reset();
  }
}

}  // namespace

void work_as_secondary_rank(parallel::Member member, bool is_process) {
  Worker worker(std::move(member.device), member.steps.get());
  const std::jthread loading([&] {
    pthread_setname_np(pthread_self(), "outrider-loader");
    serve_or_leave(worker, member.loads, is_process);
  });
  serve_or_leave(worker, member.steps, is_process);
}

}  // namespace outrider
