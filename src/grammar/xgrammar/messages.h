#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What the engine and its parser process say to each other over a socket.
namespace outrider::grammar {

// The argument that makes the `outrider` program a parser process.
inline constexpr const char* kParserCommand = "grammar-parser";

enum class Syntax : std::uint8_t { kEbnf, kLark, kStructuralTag };

struct ParseRequest {
  Syntax syntax = Syntax::kEbnf;
  std::string source;
  double seconds = 0;  // Of CPU time.
  bool may_name_tokens = false;
  std::vector<std::string> token_texts;  // If empty, those that were last sent.

  template <typename Archive>
  void serialize(Archive& archive) {
    archive(syntax, source, seconds, may_name_tokens, token_texts);
  }
};

struct ParseReply {
  enum class Kind : std::uint8_t { kRules, kRefusal, kOutOfMemory };

  Kind kind = Kind::kRules;
  std::string text;    // XGrammar's serialized grammar, or its message.
  double seconds = 0;  // The CPU time that it took.

  template <typename Archive>
  void serialize(Archive& archive) {
    archive(kind, text, seconds);
  }
};

// These give false or nothing once the other side has gone.
template <typename Message>
bool send_message(int socket, const Message& message);
template <typename Message>
std::optional<Message> receive_message(int socket);

}  // namespace outrider::grammar
