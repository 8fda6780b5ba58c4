#pragma once

#include <span>
#include <string>

#include "outrider/option_table.h"
#include "server/service.h"

namespace outrider::server {

class WorkerPool;

// The lines that --enable-log-requests and --enable-log-outputs ask for. Safe to use from any thread.
class RequestLog {
 public:
  RequestLog(const Configuration& config, WorkerPool& workers);

  bool wants_replies() const { return options_.enable_log_outputs; }

  // The prompts' text is written only at the level debug. `tokenizer` is the model's own.
  void write_request(const Call& call, std::span<const Request> requests, const Tokenizer& tokenizer) const;
  // Returns at once, even if standard error is blocked.
  void write_reply(const std::string& id, int choice, std::string text, FinishReason reason) const;

 private:
  std::string quoted(std::string_view text) const;

  const ServerOptions& options_;
  const bool wants_prompts_;
  WorkerPool& workers_;
};

}  // namespace outrider::server
