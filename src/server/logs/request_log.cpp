#include "server/logs/request_log.h"

#include "base/log.h"
#include "server/wire/json_writer.h"
#include "server/worker_pool.h"

namespace outrider::server {
namespace {

std::string_view first_characters(std::string_view text, int count) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool begins_character = (static_cast<unsigned char>(text[i]) & 0xc0) != 0x80;
    if (begins_character && count-- == 0) return text.substr(0, i);
  }
  return text;
}

}  // namespace

RequestLog::RequestLog(const Configuration& config, WorkerPool& workers)
    : options_(config.server),
      wants_prompts_(config.log_level == "debug" && !config.engine.skip_tokenizer_init),
      workers_(workers) {}

void RequestLog::write_request(const Call& call, std::span<const Request> requests, const Tokenizer& tokenizer) const {
  if (!options_.enable_log_requests) return;
  std::size_t tokens = 0;
  for (const Request& request : requests) tokens += request.prompt.size();
  log::info("Request {} to {}: {} prompt(s), {} tokens", call.id, call.request.path, requests.size(), tokens);
  if (!wants_prompts_) return;
  for (const Request& request : requests) {
    const Tokenizer& own = request.adapter ? request.adapter->tokenizer() : tokenizer;
    log::debug(
        "Request {} has the prompt {}", call.id,
        quoted(own.decode(request.prompt, {.skip_special_tokens = false, .spaces_between_special_tokens = false})));
  }
}

void RequestLog::write_reply(const std::string& id, int choice, std::string text, FinishReason reason) const {
  if (!wants_replies()) return;
  workers_.post([this, id, choice, text = std::move(text), reason] {
    log::info("Request {}, choice {}, ended with {}: {}", id, choice, name_of(reason), quoted(text));
  });
}

std::string RequestLog::quoted(std::string_view text) const {
  std::string out;
  JsonWriter(out).value(options_.max_log_len ? first_characters(text, *options_.max_log_len) : text);
  return out;
}

}  // namespace outrider::server
