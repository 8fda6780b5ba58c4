#include "cli/batch/runner.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/parse_json.h"
#include "base/progress_bar.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "client/local_client.h"
#include "server/metrics/metrics_port.h"
#include "server/wire/json_writer.h"

namespace outrider::cli::batch {
namespace {

std::int64_t read_context_length(client::Client& client) {
  return parse_json(client.send("/models", "", {}).body, "the list of models").at("data").at(0).at("max_model_len");
}

// Of the prompts and all their samples, so it errs on the large side. Messages gives only the parts.
std::int64_t count_tokens(const client::Reply& reply) {
  const Json body = try_parse_json(reply.body);
  if (!body.contains("usage")) return 0;
  const Json& usage = body["usage"];
  if (usage.contains("total_tokens")) return usage["total_tokens"];
  std::int64_t tokens = 0;
  for (const Json& part : usage) tokens += part.is_number() ? part.get<std::int64_t>() : 0;
  return tokens;
}

// Keeps a window of requests in the engine: a step's worth, and as many again that are ready to follow.
class Runner {
 public:
  // Without a client, every request that is left must have a fault.
  Runner(const Input& input, Journal& journal, ModelIdentity& model, client::LocalClient* client)
      : input_(input),
        journal_(journal),
        model_(model),
        client_(client),
        context_length_(client != nullptr ? read_context_length(*client) : 0),
        window_(2 * static_cast<std::size_t>(model.config().engine.max_num_seqs)),
        done_(journal.resumed()),
        progress_("Running the batch", static_cast<std::int64_t>(input.size())) {}

  std::size_t run() {
    const SignalCatcher signals({SIGINT, SIGTERM});
    for (std::size_t next = 0; done_ < input_.size();) {
      if (signals.caught()) stop(signals.caught());
      if (progress_.is_due()) show_progress();
      next < input_.size() && open_ < window_ ? start(next++) : client_->wait();
    }
    return failed_;
  }

 private:
  void show_progress() {
    std::string details = fmt::format(", {} of {}", done_, input_.size());
    if (failed_ > 0) details += fmt::format(", {} failed", failed_);
    // Failures take no time, and would flatter the estimate.
    if (const std::size_t answered = done_ - failed_ - journal_.resumed(); answered > 0) {
      const double rate = static_cast<double>(answered) / progress_.seconds();
      const double left = static_cast<double>(input_.size() - done_) / rate;
      details += fmt::format(", {:.2f}/s, {} left", rate, describe_duration(left));
    }
    progress_.show(static_cast<std::int64_t>(done_), details);
  }

  void start(std::size_t index) {
    if (journal_.has(index)) return;
    Request request = input_.read(index);
    if (!request.fault.empty()) return refuse(index, request);
    ++open_;
    std::string body = std::exchange(request.body, {});
    client_->start(request.route, std::move(body), [this, index, request](const client::Reply& reply) {
      --open_;
      record(index, request, reply);
    });
  }

  void record(std::size_t index, const Request& request, const client::Reply& reply) {
    ++done_;
    if (reply.succeeded()) {
      model_.confirm_resolved(request.model);
      const bool fills_context = request.truncates_to_context || count_tokens(reply) >= context_length_;
      return journal_.add(index, request, {.status = reply.status, .body = reply.body, .fills_context = fills_context});
    }
    report(index, request, client::describe_failure(reply.body));
    journal_.add(index, request, {.status = reply.status, .error = reply.body});
  }

  void refuse(std::size_t index, const Request& request) {
    ++done_;
    report(index, request, request.fault);
    std::string error;
    server::JsonWriter(error).value(fmt::format("line {}: {}", input_.line_number(index), request.fault));
    journal_.add(index, request, {.status = 400, .error = error});
  }

  void report(std::size_t index, const Request& request, std::string_view cause) {
    ++failed_;
    progress_.erase();
    const std::string id = request.custom_id == "null" ? "" : fmt::format(" ({:.100})", request.custom_id);
    log::warning("{}", printable(fmt::format("Line {}{} failed: {}", input_.line_number(index), id, cause)));
  }

  [[noreturn]] void stop(int signal) {
    progress_.erase();
    log::warning("Stopped after {} of {} lines; run the same command to go on", done_, input_.size());
    throw Interrupted(signal);
  }

  const Input& input_;
  Journal& journal_;
  ModelIdentity& model_;
  client::LocalClient* const client_;
  const std::int64_t context_length_;
  const std::size_t window_;
  std::size_t open_ = 0;
  std::size_t done_;
  std::size_t failed_ = 0;
  ProgressBar progress_;
};

bool needs_model(const Input& input, const Journal& journal) {
  for (std::size_t index = 0; index < input.size(); ++index) {
    if (!journal.has(index) && input.read(index).fault.empty()) return true;
  }
  return false;
}

}  // namespace

std::size_t run(const Input& input, Journal& journal, ModelIdentity& model, bool serves_metrics) {
  const Configuration& config = model.config();
  if (journal.resumed() < input.size()) journal.check_room();
  std::optional<client::LocalClient> client;
  if (needs_model(input, journal)) {
    // Before and after, so that what was loaded is what was hashed. The first reading leaves the files in memory.
    for (const std::string& name : input.models()) model.fingerprint(name);
    client.emplace(config);
    model.confirm_all();
  }
  std::optional<server::MetricsPort> metrics;
  if (client && serves_metrics) metrics.emplace(client->api(), config.server);
  return Runner(input, journal, model, client ? &*client : nullptr).run();
}

}  // namespace outrider::cli::batch
