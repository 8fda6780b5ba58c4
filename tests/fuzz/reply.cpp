// The input's parts are a model's text, the names of the tool-call and reasoning parsers, and a letter for each setting
// that is on. With the letter m, marks are tokens, and the text has tokens of up to 16 bytes, of which some are hidden.
#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "fuzz/harness.h"
#include "text/reply/formats.h"
#include "text/reply/reasoning.h"
#include "text/reply/token_reader.h"
#include "text/tokenizer/unicode.h"

namespace outrider::fuzz {
namespace {

using namespace reply;
using Kind = ReplyPiece::Kind;

struct Setup {
  std::string_view calls;
  std::string_view reasoning;
  std::string_view letters;

  bool has(char letter) const { return letters.find(letter) != std::string_view::npos; }
};

const CallFormat& call_format(std::string_view name) {
  if (name == "named") return bare_arguments_format();
  return name == "required" ? call_list_format() : find_call_format(name);
}

std::unique_ptr<ReplyParser> make_parser(const Setup& setup) {
  static const ParameterTypes kTypes(std::make_shared<const Json>(parse_json(
      R"({"properties": {"a": {"type": "integer"}, "b": {"type": "string"}, "c": {"type": ["array", "null"]}}})", "")));
  const CallRules rules{{{"f", kTypes}}, setup.has('o'), setup.has('p'), setup.has('i')};
  const CallFormat& calls = call_format(setup.calls);
  std::unique_ptr<TextParser> parser = calls.make_parser(std::make_shared<CallRules>(rules));
  TokenRules tokens{calls.marks, [](TokenId token) { return token == 's'; }};
  if (!setup.reasoning.empty()) {
    const ReasoningFormat& format = find_reasoning_format(setup.reasoning);
    ReasoningRules reasoning = format.rules(calls.opening);
    reasoning.starts_inside = setup.has('s');
    reasoning.is_shown = !setup.has('h');
    reasoning.precedes_grammar = setup.has('g');
    parser = reasoning.make_parser(std::move(parser));
    tokens.token_marks.insert(tokens.token_marks.end(), format.marks.begin(), format.marks.end());
  }
  return make_reply_parser(setup.has('m') ? tokens : TokenRules(), std::move(parser));
}

// `size` bytes, and then to the end of a character.
std::size_t end_of_chunk(std::string_view text, std::size_t begin, std::size_t size) {
  std::size_t end = begin;
  while (end < std::min(begin + size, text.size())) end += tokenization::character_size(text[end]);
  return end;
}

std::vector<ReplyPiece> join(const std::vector<ReplyPiece>& pieces) {
  std::vector<ReplyPiece> joined;
  bool has_call = false;
  for (const ReplyPiece& piece : pieces) {
    require(!piece.text.empty() && tokenization::is_valid_utf8(piece.text), "a piece is whole characters");
    has_call |= piece.kind == Kind::kCall;
    require(has_call || piece.kind != Kind::kArguments, "arguments follow a call");
    if (joined.empty() || joined.back().kind != piece.kind || piece.kind == Kind::kCall) joined.push_back({piece.kind});
    joined.back().text += piece.text;
  }
  return joined;
}

// The text arrives in chunks, behind its tokens.
std::vector<ReplyPiece> parse(const Setup& setup, std::string_view text, std::size_t size) {
  const std::unique_ptr<ReplyParser> parser = make_parser(setup);
  std::vector<ReplyPiece> pieces;
  std::size_t tokenized = 0;
  for (std::size_t sent = 0; sent < text.size();) {
    OutputDelta delta{.text = std::string(text.substr(sent, end_of_chunk(text, sent, size) - sent))};
    sent += delta.text.size();
    while (tokenized < sent) {
      delta.tokens.push_back(static_cast<unsigned char>(text[tokenized]));
      tokenized = end_of_chunk(text, tokenized, 1 + delta.tokens.back() % 16);
      delta.text_ends.push_back(tokenized);
    }
    parser->read(delta, pieces);
  }
  parser->read({.finish = Finish()}, pieces);
  return join(pieces);
}

// JSON's syntax allows huge numbers and lone surrogates, which this library refuses.
bool is_json(const std::string& text) {
  try {
    return Json::parse(text).is_object();
  } catch (const Json::out_of_range&) {
    return true;
  } catch (const Json::parse_error& error) {
    return std::string_view(error.what()).find("surrogate") != std::string_view::npos;
  }
}

}  // namespace

void run(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input, 4);
  const std::string text = tokenization::repair_utf8(parts[0]);
  const Setup setup{parts[1], parts[2], parts[3]};
  const std::vector<ReplyPiece> whole = parse(setup, text, text.size());
  require(parse(setup, text, 1) == whole, "a text parses the same by characters as whole");
  require(parse(setup, text, 2 + text.size() % 13) == whole, "a text parses the same in chunks as whole");
  // The grammar of a forced call vouches for it.
  if (setup.has('i') || setup.calls == "named" || setup.calls == "required") return;
  for (const auto& [kind, arguments] : whole) {
    if (kind == Kind::kArguments) require(is_json(arguments), "a call that was held has JSON: " + arguments);
  }
}

}  // namespace outrider::fuzz
