// Loads the tokenizer in a folder, and answers each line of JSON on standard input with one on standard output.
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "outrider/error.h"
#include "text/detokenizer.h"
#include "text/load_tokenizer.h"

namespace outrider {
namespace {

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// The text is a string, or a list of bytes, which need not be UTF-8.
Json encode(const Tokenizer& tokenizer, const Json& request) {
  const Json& given = request.at("encode");
  std::string text = given.is_string() ? given.get<std::string>() : "";
  if (given.is_array()) {
    for (const Json& byte : given) text += static_cast<char>(byte.get<int>());
  }
  const double start = processor_seconds();
  const std::vector<TokenId> ids = tokenizer.encode(text, request.value("add_special_tokens", true));
  const double seconds = processor_seconds() - start;
  return {{"ids", ids}, {"seconds", seconds}};
}

Json decode(const Tokenizer& tokenizer, const Json& request) {
  const auto ids = request.at("decode").get<std::vector<TokenId>>();
  const DecodeOptions options{request.value("skip_special_tokens", true),
                              request.value("spaces_between_special_tokens", true)};
  Detokenizer detokenizer(tokenizer, request.value("prompt", std::vector<TokenId>()), options);
  Json chunks = Json::array();
  for (const TokenId id : ids) chunks.push_back(detokenizer.push(id));
  chunks.push_back(detokenizer.finish());
  return {{"text", tokenizer.decode(ids, options)}, {"chunks", chunks}};
}

Json describe(const Tokenizer& tokenizer, TokenId id) {
  const std::string_view bytes = tokenizer.bytes(id);
  return {{"piece", tokenizer.piece(id)},
          {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())},
          {"special", tokenizer.is_special(id)},
          {"found", tokenizer.find(tokenizer.piece(id)).value_or(kNoToken)}};
}

Json answer(const Tokenizer& tokenizer, const Json& request) {
  if (request.contains("encode")) return encode(tokenizer, request);
  if (request.contains("decode")) return decode(tokenizer, request);
  if (request.contains("describe")) return describe(tokenizer, request.at("describe").get<TokenId>());
  return {{"size", tokenizer.vocab_size()},
          {"bos", tokenizer.bos_token().value_or(kNoToken)},
          {"eos", tokenizer.eos_token().value_or(kNoToken)}};
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_probe FOLDER\n";
    return 2;
  }
  try {
    const auto tokenizer = outrider::load_tokenizer(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << outrider::answer(*tokenizer, outrider::parse_json(line, "the request")).dump() << '\n';
    }
  } catch (const outrider::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
