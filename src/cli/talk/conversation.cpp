#include "cli/talk/conversation.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/parse_json.h"
#include "base/stopwatch.h"
#include "base/text_reader.h"
#include "checkpoint/hub/settings.h"
#include "cli/signals.h"
#include "cli/talk/reply_printer.h"
#include "cli/terminal.h"
#include "media/image_file.h"
#include "media/image_url.h"

namespace outrider::cli {
namespace {

// Empty unless there is text at the pointer.
std::string text_at(const Json& json, const char* pointer) {
  const Json::json_pointer place(pointer);
  return json.contains(place) && json[place].is_string() ? json[place].get<std::string>() : "";
}

Json content_of(const std::string& text, std::span<const std::string> images) {
  if (images.empty()) return text;
  Json parts;
  for (const std::string& url : images) parts.push_back({{"type", "image_url"}, {"image_url", {{"url", url}}}});
  parts.push_back({{"type", "text"}, {"text", text}});
  return parts;
}

void require_success(const client::Reply& reply) {
  if (reply.succeeded()) return;
  if (reply.status == 401) fail("the server wants a valid key; give it with --api-key or OPENAI_API_KEY");
  fail("{} (status {})", client::describe_failure(reply.body), reply.status);
}

std::string first_model(client::Client& client) {
  const client::Reply reply = client.send("/models", "", {});
  const std::string name = text_at(try_parse_json(reply.body), "/data/0/id");
  if (reply.status != 404) require_success(reply);
  if (name.empty()) fail("the server lists no model; --url should end in /v1, and --model-name names a model");
  return name;
}

// One streamed reply, which is shown as it is read.
class StreamedReply {
 public:
  void read(std::string_view data) {
    if (data == "[DONE]") return;
    const Json event = parse_json(data, "an event from the server");
    if (event.contains("error") && !event["error"].is_null()) fail("{}", client::describe_failure(data));
    std::string reasoning = text_at(event, "/choices/0/delta/reasoning");
    if (reasoning.empty()) reasoning = text_at(event, "/choices/0/delta/reasoning_content");
    const std::string text = text_at(event, "/choices/0/delta/content") + text_at(event, "/choices/0/text");
    if (!first_token_seconds_ && !(reasoning.empty() && text.empty())) first_token_seconds_ = clock_.seconds();
    printer_.reason(reasoning);
    printer_.answer(text);
    answer_ += text;
    if (finish_reason_.empty()) finish_reason_ = text_at(event, "/choices/0/finish_reason");
    if (const Json::json_pointer count("/usage/completion_tokens"); event.contains(count) && event[count].is_number())
      tokens_ = event[count].get<std::int64_t>();
  }

  void end() { printer_.end(is_whole()); }

  void show_notes(bool stats) const {
    if (finish_reason_ == "length") print_note("[The reply reached --max-tokens or the end of the model's context.]");
    if (!stats || !first_token_seconds_) return;
    const double seconds = clock_.seconds();
    print_note(fmt::format("TTFT: {:.2f} ms\nTPS:  {:.2f} tokens/s ({} tokens in {:.2f}s)", 1e3 * *first_token_seconds_,
                           static_cast<double>(tokens_) / seconds, tokens_, seconds));
  }

  bool is_whole() const { return !finish_reason_.empty(); }
  const std::string& answer() const { return answer_; }

 private:
  ReplyPrinter printer_;
  Stopwatch clock_;
  std::optional<double> first_token_seconds_;
  std::int64_t tokens_ = 0;
  std::string answer_;
  std::string finish_reason_;
};

}  // namespace

Conversation::Conversation(client::Client& client, ConversationOptions options)
    : client_(client), options_(std::move(options)) {
  if (!options_.model_name) options_.model_name = first_model(client_);
}

void Conversation::attach(const std::string& source) {
  if (media::needs_download(source)) return images_.push_back(source);
  const std::string bytes = read_file(expand_home(source));
  const std::string_view type = media::media_type_of(bytes);
  if (type.empty()) fail("{} is no JPEG, PNG, WebP or GIF file; convert it to one of those", source);
  images_.push_back(media::data_url_of(type, bytes));
}

bool Conversation::say(const std::string& prompt) {
  const std::string request = request_for(prompt);
  if (options_.seed) options_.seed = static_cast<std::int64_t>(static_cast<std::uint64_t>(*options_.seed) + 1);
  std::vector<std::string> images = std::exchange(images_, {});
  const SignalCatcher ctrl_c({SIGINT});
  StreamedReply streamed;
  client::Reply reply;
  try {
    reply = client_.send(options_.is_chat ? "/chat/completions" : "/completions", request,
                         {.on_event = [&](std::string_view data) { streamed.read(data); },
                          .cancelled = [&] { return ctrl_c.caught() != 0; }});
  } catch (const Error&) {
    streamed.end();
    throw;
  }
  streamed.end();
  const bool stopped = ctrl_c.caught() != 0;
  if (!stopped) {
    require_success(reply);
    if (!streamed.is_whole()) fail("the server ended the reply before it was finished");
    streamed.show_notes(options_.stats);
  }
  // The next message may well refer to what was shown of a stopped reply.
  if (options_.is_chat && !(stopped && streamed.answer().empty()))
    turns_.push_back({prompt, streamed.answer(), std::move(images)});
  return !stopped;
}

std::string Conversation::request_for(const std::string& prompt) const {
  check_text(prompt, "the prompt");
  Json request{{"model", model_name()}, {"stream", true}};
  if (options_.max_tokens) request["max_tokens"] = *options_.max_tokens;
  for (const auto& [field, value] : options_.sampling) request[field] = value;
  if (options_.top_k) request["top_k"] = *options_.top_k;
  if (options_.seed) request["seed"] = *options_.seed;
  if (options_.stats) request["stream_options"]["include_usage"] = true;
  if (options_.is_chat) {
    const auto add = [&](const char* role, const Json& content) {
      request["messages"].push_back({{"role", role}, {"content", content}});
    };
    if (options_.system_prompt) add("system", *options_.system_prompt);
    for (const Turn& turn : turns_) {
      add("user", content_of(turn.prompt, turn.images));
      add("assistant", turn.answer);
    }
    add("user", content_of(prompt, images_));
  } else {
    request["prompt"] = prompt;
  }
  try {
    return request.dump();
  } catch (const Json::type_error&) {
    fail("--system-prompt or --model-name is not valid UTF-8");
  }
}

}  // namespace outrider::cli
