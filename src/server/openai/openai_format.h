#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/generation/reply_format.h"
#include "server/wire/json_writer.h"

namespace outrider::server {

// What a request says about the form of its reply.
struct ReplyOptions {
  std::string id;
  std::string model;
  std::int64_t created = 0;
  bool stream = false;
  bool final_usage = false;
  bool continuous_usage = false;
  bool cached_tokens = false;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool prompt_logprobs = false;
  bool drafted = false;
  bool timings = false;
  std::optional<std::string> fingerprint;
};

// The parts that the replies of completions and chat completions share.
class OpenAiFormat : public ReplyFormat {
 public:
  void write_end(const Usage& usage, std::string& out) override;
  void write_error(const ApiError& error, std::string& out) override;

 protected:
  // `chunk_type` is the `object` of a stream's events.
  OpenAiFormat(ReplyOptions options, std::string_view chunk_type)
      : options_(std::move(options)), chunk_type_(chunk_type) {}

  const ReplyOptions& options() const { return options_; }

  // These open an object as far as the inside of its `choices`.
  JsonWriter begin_reply(std::string& out, std::string_view type) const;
  JsonWriter begin_chunk(std::string& out) const;
  // Closes the object, whose `choices` must be closed, and the event.
  void end_chunk(JsonWriter& json, const Usage& usage, std::string& out) const;

  // The fields that follow the `choices` of a whole reply.
  void write_totals(JsonWriter& json, const Usage& usage) const;
  // For the chunk that ends a choice or the stream.
  void write_fingerprint(JsonWriter& json) const;
  // If the request asks for it.
  void write_drafted(JsonWriter& json, const OutputDelta& output) const;
  // For the usage that is written from now on.
  void set_reasoning_tokens(std::int64_t count) { reasoning_tokens_ = count; }
  // Writes `finish_reason` and `stop_reason`. A reply that stopped by itself has the reason `stopped`.
  static void write_finish(JsonWriter& json, const std::optional<Finish>& finish, std::string_view stopped = "stop");

 private:
  void write_usage(JsonWriter& json, const Usage& usage) const;

  ReplyOptions options_;
  std::string_view chunk_type_;
  std::optional<std::int64_t> reasoning_tokens_;
};

}  // namespace outrider::server
