// Reads a JSON request, and prints the grammar of a format's calls and whether that accepts each list of tokens.
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "grammar/cursor.h"
#include "grammar/grammar_cache.h"
#include "text/load_tokenizer.h"
#include "text/reply/formats.h"

namespace outrider::reply {
namespace {

Json answer(const Json& request) {
  const std::shared_ptr<const Tokenizer> tokenizer = load_tokenizer(request["tokenizer"].get<std::string>());
  CallDemand demand{.tokenizer = *tokenizer, .is_in_message = request["is_in_message"].get<bool>()};
  for (const auto& [name, schema] : request["tools"].get_ref<const Json::object_t&>()) {
    demand.tools.push_back({name, schema.is_null() ? nullptr : &schema});
  }
  const std::optional<Json> tag = find_call_format(request["format"].get<std::string>()).grammar(demand);
  if (!tag) return nullptr;
  const std::string source = tag->dump();
  const TokenId end = tokenizer->eos_token().value_or(kNoToken);
  grammar::GrammarCache grammars;
  const auto compiled = grammars.get({.output = {.kind = StructuredOutput::Kind::kStructuralTag, .source = source},
                                      .alphabet = {tokenizer, tokenizer->vocab_size(), {end}, true}});
  Json verdicts = Json::array();
  for (const Json& reply : request["replies"]) {
    grammar::Cursor cursor(compiled);
    const auto accepts = [&](TokenId token) {
      const std::span<const std::uint32_t> mask = cursor.allowed({});
      if (mask.empty() || (mask[token / 32] >> token % 32 & 1) == 0) return false;
      cursor.append(token);
      return true;
    };
    verdicts.push_back(std::ranges::all_of(reply.get<std::vector<TokenId>>(), accepts) && accepts(end));
  }
  return {{"source", source}, {"accepts", verdicts}};
}

}  // namespace
}  // namespace outrider::reply

int main() { std::cout << outrider::reply::answer(outrider::Json::parse(std::cin)); }
