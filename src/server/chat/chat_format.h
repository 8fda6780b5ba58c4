#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/chat/chat_request.h"
#include "server/openai/logprobs_writer.h"
#include "server/openai/openai_format.h"

namespace outrider::server {

// Writes chat completions.
class ChatFormat final : public OpenAiFormat {
 public:
  // `chat` is the first conversation. All others have the same settings.
  ChatFormat(const ReplyOptions& options, const ServerOptions& server, const Body& body, const ChatRequest& chat);

  void add_conversation(const ChatRequest& chat);

  std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) override;
  void write_delta(const ChoiceDelta& delta, std::string& out) override;
  void write_end(const Usage& usage, std::string& out) override;

 private:
  struct Conversation {
    std::string role;
    std::string echo;
    std::function<std::unique_ptr<ReplyParser>()> make_parser;
    std::optional<reply::ReasoningRules> reasoning;
  };

  struct Choice {
    const Conversation* conversation = nullptr;
    std::unique_ptr<ReplyParser> parser;
    std::unique_ptr<reply::ReasoningParser> by_token;  // Tells which tokens are reasoning.
    std::int64_t reasoning_tokens = 0;
    int calls = 0;
    bool is_in_custom_call = false;               // As far as the stream has been written.
    std::optional<std::string> custom_arguments;  // Of the custom call that is being read.
    ReplyPiece::Kind latest = ReplyPiece::Kind::kContent;
  };

  Choice& choice_at(int index);
  std::vector<ReplyPiece> parse(const OutputDelta& output, Choice& choice);
  std::vector<ReplyPiece> unwrap_custom_input(std::vector<ReplyPiece> pieces, bool is_last, Choice& choice) const;
  void count_reasoning(std::span<const TokenId> tokens, Choice& choice);
  void report_reasoning(std::int64_t tokens);

  void write_message(JsonWriter& json, const std::vector<ReplyPiece>& pieces, Choice& choice) const;
  void write_opening(const ChoiceDelta& delta, const Conversation& conversation, std::string& out) const;
  void write_piece(JsonWriter& json, const ReplyPiece& piece, Choice& choice) const;
  void write_call(JsonWriter& json, std::string_view name, std::string_view arguments) const;
  void end_choice(JsonWriter& json, const OutputDelta& output, const Choice& choice) const;
  void write_prompt(JsonWriter& json, const OutputDelta& output, bool with_nulls) const;

  const ServerOptions& server_;
  const Tokenizer& tokenizer_;
  LogprobsWriter logprobs_;
  std::optional<int> alternatives_;
  int n_;
  bool forces_call_;
  bool names_tool_;
  bool has_short_call_ids_;
  std::set<std::string> custom_tools_;
  std::vector<TokenId> prompt_;
  std::optional<std::string> prompt_text_;
  std::vector<Conversation> conversations_;
  std::map<int, Choice> choices_;
  std::int64_t all_reasoning_tokens_ = 0;
};

}  // namespace outrider::server
