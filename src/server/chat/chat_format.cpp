#include "server/chat/chat_format.h"

#include <algorithm>
#include <utility>

#include "server/wire/random_id.h"

namespace outrider::server {
namespace {

struct Message {
  struct Call {
    std::string name;
    std::string arguments;
  };

  std::string content;
  std::string reasoning;
  std::vector<Call> calls;
};

Message joined(const std::vector<ReplyPiece>& pieces) {
  Message message;
  for (const auto& [kind, text] : pieces) {
    if (kind == ReplyPiece::Kind::kContent) message.content += text;
    if (kind == ReplyPiece::Kind::kReasoning) message.reasoning += text;
    if (kind == ReplyPiece::Kind::kCall) message.calls.push_back({text, {}});
    if (kind == ReplyPiece::Kind::kArguments) message.calls.back().arguments += text;
  }
  return message;
}

void write_text_or_null(JsonWriter& json, std::string_view key, std::string_view text, bool is_present) {
  is_present ? json.field(key, text) : json.field(key, nullptr);
}

}  // namespace

ChatFormat::ChatFormat(const ReplyOptions& options, const ServerOptions& server, const Body& body,
                       const ChatRequest& chat)
    : OpenAiFormat(options, "chat.completion.chunk"),
      server_(server),
      tokenizer_(chat.model.tokenizer),
      logprobs_(tokenizer_, options.tokens_as_ids),
      alternatives_(alternatives_of(chat.request.params)),
      n_(chat.request.params.n),
      forces_call_(chat.forces_call),
      names_tool_(chat.names_tool),
      has_short_call_ids_(chat.has_short_call_ids),
      custom_tools_(chat.custom_tools) {
  if (options.token_ids) prompt_ = chat.request.prompt;
  if (body["return_prompt_text"].value_or(false)) prompt_text_ = chat.prompt_text;
  add_conversation(chat);
}

void ChatFormat::add_conversation(const ChatRequest& chat) {
  conversations_.push_back({chat.role, chat.echo, chat.make_parser, chat.reasoning});
}

std::string ChatFormat::whole(std::span<const ChoiceDelta> choices, const Usage& usage) {
  std::string out;
  JsonWriter json = begin_reply(out, "chat.completion");
  for (const ChoiceDelta& delta : choices) {
    Choice& choice = choice_at(delta.output.index);
    json.begin_object().field("index", delta.output.index);
    write_message(json.key("message"), parse(delta.output, choice), choice);
    end_choice(json, delta.output, choice);
  }
  report_reasoning(all_reasoning_tokens_);
  write_totals(json.end_array(), usage);
  write_prompt(json, choices.front().output, true);
  json.end_object();
  return out;
}

// Each piece gets a chunk, because many clients look for only one thing in it. The last chunk describes the delta's
// tokens, and is sent even if all their text is held back.
void ChatFormat::write_delta(const ChoiceDelta& delta, std::string& out) {
  Choice& choice = choice_at(delta.output.index);
  report_reasoning(0);
  if (delta.first) write_opening(delta, *choice.conversation, out);
  std::vector<ReplyPiece> pieces = parse(delta.output, choice);
  if (pieces.empty()) pieces.push_back({choice.latest, {}});
  report_reasoning(choice.reasoning_tokens);
  const OutputDelta no_tokens;
  for (const ReplyPiece& piece : pieces) {
    JsonWriter json = begin_chunk(out);
    json.begin_object().field("index", delta.output.index).key("delta").begin_object();
    write_piece(json, piece, choice);
    const OutputDelta& output = &piece == &pieces.back() ? delta.output : no_tokens;
    end_choice(json.end_object(), output, choice);
    json.end_array();
    if (output.finish) write_fingerprint(json);
    end_chunk(json, delta.usage, out);
  }
}

void ChatFormat::write_end(const Usage& usage, std::string& out) {
  report_reasoning(all_reasoning_tokens_);
  OpenAiFormat::write_end(usage, out);
}

ChatFormat::Choice& ChatFormat::choice_at(int index) {
  Choice& choice = choices_[index];
  if (choice.parser) return choice;
  choice.conversation = &conversations_[index / n_];
  choice.parser = choice.conversation->make_parser();
  if (const auto& rules = choice.conversation->reasoning) {
    choice.by_token = rules->make_parser();
  }
  return choice;
}

std::vector<ReplyPiece> ChatFormat::parse(const OutputDelta& output, Choice& choice) {
  if (choice.by_token) count_reasoning(output.tokens, choice);
  std::vector<ReplyPiece> pieces;
  choice.parser->read(output, pieces);
  return custom_tools_.empty() ? pieces : unwrap_custom_input(std::move(pieces), output.finish.has_value(), choice);
}

// A custom tool's text is known only once the arguments that wrap it are whole.
std::vector<ReplyPiece> ChatFormat::unwrap_custom_input(std::vector<ReplyPiece> pieces, bool is_last,
                                                        Choice& choice) const {
  std::vector<ReplyPiece> unwrapped;
  const auto release = [&] {
    const std::optional<std::string> held = std::exchange(choice.custom_arguments, std::nullopt);
    if (held) unwrapped.push_back({ReplyPiece::Kind::kArguments, custom_input_of(*held)});
  };
  for (ReplyPiece& piece : pieces) {
    if (piece.kind == ReplyPiece::Kind::kArguments && choice.custom_arguments) {
      *choice.custom_arguments += piece.text;
      continue;
    }
    release();
    if (piece.kind == ReplyPiece::Kind::kCall && custom_tools_.contains(piece.text)) choice.custom_arguments.emplace();
    unwrapped.push_back(std::move(piece));
  }
  if (is_last) release();
  return unwrapped;
}

void ChatFormat::count_reasoning(std::span<const TokenId> tokens, Choice& choice) {
  for (const TokenId token : tokens) {
    if (!choice.by_token->counts_as_reasoning(tokenizer_.bytes(token))) continue;
    ++choice.reasoning_tokens;
    ++all_reasoning_tokens_;
  }
}

void ChatFormat::report_reasoning(std::int64_t tokens) {
  if (!server_.reasoning_parser.empty()) set_reasoning_tokens(tokens);
}

void ChatFormat::write_message(JsonWriter& json, const std::vector<ReplyPiece>& pieces, Choice& choice) const {
  const Message message = joined(pieces);
  choice.calls = static_cast<int>(message.calls.size());
  const std::string content = choice.conversation->echo + message.content;
  const bool has_other_parts = !message.calls.empty() || choice.reasoning_tokens > 0;
  json.begin_object().field("role", choice.conversation->role);
  write_text_or_null(json, "content", content, !content.empty() || forces_call_ || !has_other_parts);
  for (const char* key : {"refusal", "annotations", "audio", "function_call"}) json.field(key, nullptr);
  if (!message.calls.empty()) {
    json.key("tool_calls").begin_array();
    for (const auto& [name, arguments] : message.calls) {
      write_call(json.begin_object(), name, arguments);
      json.end_object();
    }
    json.end_array();
  }
  write_text_or_null(json, "reasoning", message.reasoning, !message.reasoning.empty());
  if (!server_.reasoning_parser.empty()) {
    write_text_or_null(json, "reasoning_content", message.reasoning, !message.reasoning.empty());
  }
  json.end_object();
}

// Sent with the first token, not before: clients time the first chunk.
void ChatFormat::write_opening(const ChoiceDelta& delta, const Conversation& conversation, std::string& out) const {
  JsonWriter json = begin_chunk(out);
  json.begin_object().field("index", delta.output.index);
  json.key("delta").begin_object().field("role", conversation.role).field("content", conversation.echo).end_object();
  json.field("logprobs", nullptr).field("finish_reason", nullptr).end_object().end_array();
  write_prompt(json, delta.output, false);
  end_chunk(json, {delta.usage.prompt_tokens, delta.usage.cached_tokens}, out);
}

// Clients take even empty content for the end of reasoning, so a chunk without text has it only amid content.
void ChatFormat::write_piece(JsonWriter& json, const ReplyPiece& piece, Choice& choice) const {
  choice.latest = piece.kind;
  if (piece.kind == ReplyPiece::Kind::kContent) json.field("content", piece.text);
  if (piece.kind == ReplyPiece::Kind::kContent || piece.text.empty()) return;
  if (piece.kind == ReplyPiece::Kind::kReasoning) {
    json.field("reasoning", piece.text).field("reasoning_content", piece.text);
    return;
  }
  if (piece.kind == ReplyPiece::Kind::kCall) {
    ++choice.calls;
    choice.is_in_custom_call = custom_tools_.contains(piece.text);
  }
  json.key("tool_calls").begin_array().begin_object().field("index", choice.calls - 1);
  if (piece.kind == ReplyPiece::Kind::kCall) {
    write_call(json, piece.text, "");
  } else {
    json.key(choice.is_in_custom_call ? "custom" : "function").begin_object();
    json.field(choice.is_in_custom_call ? "input" : "arguments", piece.text).end_object();
  }
  json.end_object().end_array();
}

void ChatFormat::write_call(JsonWriter& json, std::string_view name, std::string_view arguments) const {
  const bool is_custom = custom_tools_.contains(std::string(name));
  const char* type = is_custom ? "custom" : "function";
  json.field("id", has_short_call_ids_ ? random_id(16).substr(0, 9) : "chatcmpl-tool-" + random_id(16))
      .field("type", type);
  json.key(type).begin_object().field("name", name).field(is_custom ? "input" : "arguments", arguments).end_object();
}

void ChatFormat::end_choice(JsonWriter& json, const OutputDelta& output, const Choice& choice) const {
  // Tokens would give hidden reasoning away.
  const bool shows_tokens = !choice.conversation->reasoning || choice.conversation->reasoning->is_shown;
  if (alternatives_ && shows_tokens) {
    logprobs_.write_chat(json.key("logprobs"), output.logprobs, *alternatives_);
  } else {
    json.field("logprobs", nullptr);
  }
  const bool is_cut = forces_call_ && output.finish && std::holds_alternative<std::string>(output.finish->stop_reason);
  write_finish(json, output.finish, choice.calls > 0 && !names_tool_ && !is_cut ? "tool_calls" : "stop");
  json.key("token_ids");
  (options().token_ids && shows_tokens) ? json.value(output.tokens) : json.value(nullptr);
  write_drafted(json, output);
  json.end_object();
}

// These fields have room for one prompt, so a batch goes without them.
void ChatFormat::write_prompt(JsonWriter& json, const OutputDelta& output, bool with_nulls) const {
  const auto begin_field = [&](std::string_view key, bool is_wanted) {
    const bool is_present = is_wanted && conversations_.size() == 1;
    if (is_present) json.key(key);
    if (!is_present && with_nulls) json.field(key, nullptr);
    return is_present;
  };
  if (begin_field("prompt_logprobs", options().prompt_logprobs)) logprobs_.write_prompt(json, output.prompt_logprobs);
  if (begin_field("prompt_token_ids", options().token_ids)) json.value(prompt_);
  if (begin_field("prompt_text", prompt_text_.has_value())) json.value(prompt_text_.value_or(""));
}

}  // namespace outrider::server
