// Drives grammars without a model, for the tokenizer in a folder. Each line of input has a form, and asks whether some
// texts can be written and for some random replies. Each line of output answers one.
#include <algorithm>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "grammar/cursor.h"
#include "grammar/grammar_cache.h"
#include "grammar/schema_narrowing.h"
#include "text/load_tokenizer.h"

namespace outrider::grammar {
namespace {

constexpr std::string_view kKinds[] = {"json", "regex", "choice", "grammar", "structural_tag"};

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

bool allows(std::span<const std::uint32_t> mask, TokenId token) {
  return !mask.empty() && (mask[token / 32] >> token % 32 & 1) != 0;
}

class Probe {
 public:
  explicit Probe(std::shared_ptr<const Tokenizer> tokenizer)
      : alphabet_{tokenizer, tokenizer->vocab_size(), {tokenizer->eos_token().value()}} {}

  Json answer(const Json& request) {
    const auto kind = std::ranges::find_if(kKinds, [&](std::string_view name) { return request.contains(name); });
    const Json& form = request.at(*kind);
    StructuredOutput output{.kind = static_cast<StructuredOutput::Kind>(kind - std::begin(kKinds))};
    if (*kind == "choice") output.choices = form;
    output.source = form.is_string() ? form.get<std::string>() : form.dump();
    output.any_whitespace = request.value("any_whitespace", true);
    const double start = processor_seconds();
    const std::shared_ptr<const Compiled> grammar = cache_.get({output, {}, alphabet_});
    Json reply = {
        {"compile_seconds", processor_seconds() - start}, {"writable", Json::array()}, {"replies", Json::array()}};
    mask_seconds_.clear();
    for (const Json& text : request.value("texts", Json::array()))
      reply["writable"].push_back(can_write(grammar, text));
    for (int seed = 0; seed < request.value("samples", 0); ++seed) reply["replies"].push_back(sample(grammar, seed));
    reply["mask_seconds"] = mask_seconds_;
    std::set<std::string> loose;
    if (*kind == "json") narrow_schema(JsonSchema(form), loose);
    reply["loose"] = loose;
    return reply;
  }

 private:
  bool can_write(const std::shared_ptr<const Compiled>& grammar, const std::string& text) {
    Cursor cursor(grammar);
    std::vector<TokenId> tokens = alphabet_.tokenizer->encode(text, false);
    tokens.push_back(alphabet_.end_tokens[0]);
    for (const TokenId token : tokens) {
      if (!allows(cursor.allowed({}), token)) return false;
      cursor.append(token);
      mask_seconds_.push_back(cursor.take_seconds());
    }
    return cursor.failure().empty();
  }

  // It leans more and more to tokens that close something, so that most replies end.
  Json sample(const std::shared_ptr<const Compiled>& grammar, int seed) {
    std::mt19937 random(seed);
    Cursor cursor(grammar);
    std::string text;
    for (unsigned count = 0; count < 400; ++count) {
      std::vector<TokenId> choices;
      std::vector<TokenId> closers;
      const std::span<const std::uint32_t> mask = cursor.allowed({});
      for (TokenId token = 0; token < alphabet_.size; ++token) {
        if (!allows(mask, token)) continue;
        const std::string_view bytes = alphabet_.tokenizer->bytes(token);
        if (bytes.find_first_not_of(" \t\r\n") != std::string_view::npos || random() % 4 == 0 || choices.empty())
          choices.push_back(token);
        if (token == alphabet_.end_tokens[0] || bytes.find_first_of("\"]},") == 0) closers.push_back(token);
      }
      if (choices.empty()) return {{"failure", fmt::format("dead end: {}", cursor.failure())}, {"text", text}};
      if (!closers.empty() && random() % 60 < 6 + count) choices = closers;
      const TokenId token = choices[random() % choices.size()];
      if (token != alphabet_.end_tokens[0] && cursor.allowed({&token, 1}).empty())
        return {{"failure", "an allowed token is refused as a draft"}, {"text", text}};
      cursor.append(token);
      if (!cursor.failure().empty()) return {{"failure", cursor.failure()}, {"text", text}};
      if (token == alphabet_.end_tokens[0]) return {{"text", text}};
      text += alphabet_.tokenizer->bytes(token);
    }
    return Json::object();
  }

  Alphabet alphabet_;
  GrammarCache cache_;
  std::vector<double> mask_seconds_;
};

}  // namespace
}  // namespace outrider::grammar

int main(int /*count*/, char** arguments) try {
  using outrider::Json;
  outrider::grammar::Probe probe(outrider::load_tokenizer(arguments[1]));
  for (std::string line; std::getline(std::cin, line);) {
    Json reply;
    try {
      reply = probe.answer(Json::parse(line));
    } catch (const outrider::InvalidRequest& error) {
      reply = {{"refusal", error.what()}};
    }
    std::cout << reply.dump(-1, ' ', false, Json::error_handler_t::replace) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
