// The vocabulary in a GGUF file's metadata. How text is split there has only a name.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/gguf/header.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

enum TokenType : std::uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };

constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

Vocabulary vocabulary_of(const std::vector<std::string>& tokens) {
  StringList pieces;
  for (const std::string& token : tokens) pieces.push_back(token);
  std::vector<TokenId> ids(tokens.size());
  std::iota(ids.begin(), ids.end(), 0);
  return {std::move(pieces), std::move(ids)};
}

bool is_llama3(std::string_view name) { return name == "llama-bpe" || name == "llama3" || name == "llama-v3"; }

Pipeline splitting_as(const std::string& name) {
  if (is_llama3(name)) return byte_level_pipeline(Family::kLlama, {});
  if (name == "qwen2" || name == "deepseek-r1-qwen") return byte_level_pipeline(Family::kQwen2, {});
  Pipeline pipeline = byte_level_pipeline(Family::kGpt2, {});
  if (name == "tekken") {
    pipeline.pre_tokenizers = {split_pre_tokenizer(Pattern::regex(std::string(kTekkenWords)), SplitBehavior::kIsolated),
                               byte_level_pre_tokenizer(false, false)};
  } else if (name == "smollm" || name == "starcoder" || name == "refact") {
    pipeline.pre_tokenizers.insert(pipeline.pre_tokenizers.begin(), digits_pre_tokenizer(true));
  } else if (name != "gpt-2") {
    fail("its pre-tokenizer \"{}\" is not supported", name);
  }
  return pipeline;
}

Pipeline read_byte_pairs(const outrider::Settings& metadata, Vocabulary vocabulary) {
  const std::string name = metadata.text("tokenizer.ggml.pre").value_or("default");
  Pipeline pipeline = splitting_as(name);
  StringList halves;
  for (const std::string& merge : metadata.texts("tokenizer.ggml.merges")) append_merge(merge, halves);
  const std::vector<Merge> merges = resolve_merges(halves, vocabulary);
  pipeline.model = make_bpe(std::move(vocabulary), merges, {.ignore_merges = is_llama3(name) || name == "tekken"});
  return pipeline;
}

// SentencePiece lists no merges: any two pieces that spell a third merge into it, highest score first.
Pipeline read_scored_pieces(const outrider::Settings& metadata, Vocabulary vocabulary, std::span<const int> types) {
  const std::vector<double> scores = gguf::numbers(metadata, "tokenizer.ggml.scores");
  if (scores.size() != types.size() || std::ranges::any_of(scores, [](double score) { return std::isnan(score); }))
    fail("it lacks a score for each token");
  std::vector<Merge> merges = implied_merges(vocabulary);
  std::erase_if(merges, [&](const Merge& merge) { return types[merge.merged] != kNormal; });
  std::ranges::stable_sort(merges, std::greater(), [&](const Merge& merge) { return scores[merge.merged]; });
  BpeOptions options{.fuse_unknown = true, .byte_fallback = true};
  if (const auto unknown = std::ranges::find(types, kUnknown); unknown != types.end())
    options.unknown_piece = vocabulary.piece(static_cast<TokenId>(unknown - types.begin()));

  Pipeline pipeline;
  const bool adds_space = metadata.flag("tokenizer.ggml.add_space_prefix").value_or(true);
  if (adds_space) pipeline.normalizers.push_back(prepend_normalizer(std::string(kMetaspace)));
  pipeline.normalizers.push_back(replace_normalizer(Pattern::literal(" "), std::string(kMetaspace)));
  pipeline.model = make_bpe(std::move(vocabulary), merges, options);
  pipeline.decoder.add_replace(Pattern::literal(std::string(kMetaspace)), " ");
  pipeline.decoder.add_byte_fallback();
  pipeline.decoder.add_fuse();
  if (adds_space) pipeline.decoder.add_strip(" ", 1, 0);
  return pipeline;
}

}  // namespace

Pipeline read_gguf(const outrider::Settings& metadata, Settings& settings) {
  const std::vector<std::string> tokens = metadata.texts("tokenizer.ggml.tokens");
  std::vector<int> types = metadata.integers("tokenizer.ggml.token_type");
  types.resize(tokens.size(), kNormal);
  const std::string model = metadata.text("tokenizer.ggml.model").value_or("none");
  if (model != "gpt2" && model != "llama") fail("its tokenizer \"{}\" is not supported", model);
  Pipeline pipeline = model == "gpt2" ? read_byte_pairs(metadata, vocabulary_of(tokens))
                                      : read_scored_pieces(metadata, vocabulary_of(tokens), types);
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    if (types[id] == kUnknown || types[id] == kControl || types[id] == kUserDefined)
      pipeline.added_tokens.push_back({.content = tokens[id], .id = id, .special = types[id] != kUserDefined});
  }
  // Phi-3's markers swallow the whitespace after them, which no file says.
  if (model == "llama" && metadata.text("general.architecture") == "phi3") {
    for (AddedToken& token : pipeline.added_tokens)
      token.rstrip = token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
  }
  auto roles = gguf::special_tokens(metadata);
  settings.bos_token = roles["bos_token"];
  settings.eos_token = roles["eos_token"];
  const std::string splitting = metadata.text("tokenizer.ggml.pre").value_or("");
  const bool usually_begins = model == "llama" || is_llama3(splitting) || splitting == "tekken";
  settings.add_bos_token =
      metadata.flag("tokenizer.ggml.add_bos_token").value_or(usually_begins && !roles["bos_token"].empty());
  settings.add_eos_token = metadata.flag("tokenizer.ggml.add_eos_token").value_or(false);
  return pipeline;
}

}  // namespace outrider::tokenization
