// The vocabulary in a GGUF file's metadata. How text is split there has only a name.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "checkpoint/gguf/vocabulary.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

enum TokenType : std::uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };

constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepseekV3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// Most letters that have a case.
constexpr std::string_view kDeepseekV2Words =
    "\\s?["
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376"
    "\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    "\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    "\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"
    "]+";

Vocabulary vocabulary_of(const std::vector<std::string>& tokens) {
  StringList pieces;
  for (const std::string& token : tokens) pieces.push_back(token);
  std::vector<TokenId> ids(tokens.size());
  std::iota(ids.begin(), ids.end(), 0);
  return {std::move(pieces), std::move(ids)};
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// These take a word that is in the vocabulary whole, and begin a text with their first token.
bool is_like_llama3(std::string_view splitting) {
  return is_among(splitting, {"llama-bpe", "llama3", "llama-v3", "falcon3", "tekken", "pixtral", "lfm2"});
}

bool is_glm(std::string_view splitting) { return is_among(splitting, {"glm4", "glm5"}); }

// Files from before May 2024 do not name it.
std::string splitting_of(const outrider::Settings& metadata, std::span<const std::string> tokens) {
  std::string name = metadata.text("tokenizer.ggml.pre").value_or("default");
  if (name != "default") return name;
  const std::string architecture = metadata.text("general.architecture").value_or("");
  if (architecture == "qwen2") return "qwen2";
  if (architecture == "gptneox") return "olmo";
  if (architecture == "gpt2") return "gpt-2";
  return std::ranges::find(tokens, "<|begin_of_text|>") != tokens.end() ? "llama-bpe" : name;
}

Pipeline splitting_as(const std::string& name) {
  if (is_glm(name)) return byte_level_pipeline(Family::kLlama, {});
  if (name == "qwen35" || name == "minimax-m2") {
    Pipeline pipeline = splitting_at({name == "qwen35" ? kQwen35Words : kGpt4oWords});
    pipeline.normalizers.push_back(unicode_normalizer(UnicodeForm::kNfc));
    return pipeline;
  }
  if (is_among(name, {"tekken", "pixtral"})) return splitting_at({kTekkenWords});
  if (name == "gpt-4o") return splitting_at({kGpt4oWords});
  if (name == "deepseek-coder")
    return splitting_at({R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u0800-\u9fa5\uac00-\ud7ff]+", R"(\p{N})"});
  if (name == "deepseek-llm") {
    return splitting_at({R"([\r\n])", kDeepseekV2Words,
                         "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+", R"(\s+$)",
                         "[\u0800-\u9fa5\uac00-\ud7ff]+", R"(\p{N}+)"});
  }
  if (is_among(name, {"deepseek-v3", "joyai-llm"}))
    return splitting_at({R"(\p{N}{1,3})", "[\u4e00-\u9fa5\u3040-\u30ff]+", kDeepseekV3Words});
  if (name == "kimi-k2") return kimi_pipeline();
  if (is_like_llama3(name) || is_among(name, {"smaug-bpe", "dbrx"})) return byte_level_pipeline(Family::kLlama, {});
  if (is_among(name, {"qwen2", "deepseek-r1-qwen", "megrez"})) return byte_level_pipeline(Family::kQwen2, {});
  Pipeline pipeline = byte_level_pipeline(Family::kGpt2, {});
  if (is_among(name, {"smollm", "starcoder", "refact", "codeshell", "minerva-7b"})) {
    pipeline.pre_tokenizers.insert(pipeline.pre_tokenizers.begin(), digits_pre_tokenizer(true));
  } else if (is_among(name, {"olmo", "mpt"})) {
    pipeline.normalizers.push_back(unicode_normalizer(UnicodeForm::kNfc));
  } else if (!is_among(name, {"gpt-2", "phi-2"})) {
    fail("its pre-tokenizer \"{}\" is not supported", name);
  }
  return pipeline;
}

std::vector<Merge> listed_merges(const outrider::Settings& metadata, const Vocabulary& vocabulary) {
  StringList halves;
  for (const std::string& merge : metadata.texts("tokenizer.ggml.merges")) append_merge(merge, halves);
  return resolve_merges(halves, vocabulary);
}

Pipeline read_byte_pairs(const outrider::Settings& metadata, Vocabulary vocabulary, const std::string& splitting) {
  Pipeline pipeline = splitting_as(splitting);
  const std::vector<Merge> merges = listed_merges(metadata, vocabulary);
  pipeline.model =
      make_bpe(std::move(vocabulary), merges, {.ignore_merges = is_like_llama3(splitting) || is_glm(splitting)});
  return pipeline;
}

// SentencePiece lists no merges: any two pieces that spell a third merge into it, highest score first.
std::vector<Merge> scored_merges(const outrider::Settings& metadata, const Vocabulary& vocabulary,
                                 std::span<const int> types) {
  const std::vector<double> scores = gguf::numbers(metadata, "tokenizer.ggml.scores");
  if (scores.size() != types.size() || std::ranges::any_of(scores, [](double score) { return std::isnan(score); }))
    fail("it lacks a score for each token");
  std::vector<Merge> merges = implied_merges(vocabulary);
  std::erase_if(merges, [&](const Merge& merge) { return types[merge.merged] != kNormal; });
  std::ranges::stable_sort(merges, std::greater(), [&](const Merge& merge) { return scores[merge.merged]; });
  return merges;
}

// Gemma 4 has SentencePiece's pieces, and lists their merges.
Pipeline read_pieces(const outrider::Settings& metadata, Vocabulary vocabulary, std::span<const int> types,
                     bool lists_merges) {
  const std::vector<Merge> merges =
      lists_merges ? listed_merges(metadata, vocabulary) : scored_merges(metadata, vocabulary, types);
  BpeOptions options{.fuse_unknown = true, .byte_fallback = true};
  if (const auto unknown = std::ranges::find(types, kUnknown); unknown != types.end())
    options.unknown_piece = vocabulary.piece(static_cast<TokenId>(unknown - types.begin()));

  Pipeline pipeline;
  const bool adds_space = metadata.flag("tokenizer.ggml.add_space_prefix").value_or(!lists_merges);
  if (adds_space) pipeline.normalizers.push_back(prepend_normalizer(std::string(kMetaspace)));
  pipeline.normalizers.push_back(replace_normalizer(Pattern::literal(" "), std::string(kMetaspace)));
  pipeline.model = make_bpe(std::move(vocabulary), merges, options);
  pipeline.decoder = sentencepiece_decoder(adds_space);
  return pipeline;
}

}  // namespace

Pipeline read_gguf(const outrider::Settings& metadata, Settings& settings) {
  const std::vector<std::string> tokens = metadata.texts("tokenizer.ggml.tokens");
  std::vector<int> types = metadata.integers("tokenizer.ggml.token_type");
  types.resize(tokens.size(), kNormal);
  // Older converters left some of them unmarked.
  for (const int id : gguf::ending_tokens(metadata)) {
    if (id >= 0 && id < std::ssize(types) && types[id] != kUnknown) types[id] = kControl;
  }
  const std::string splitting = splitting_of(metadata, tokens);
  const std::string model = metadata.text("tokenizer.ggml.model").value_or("none");
  if (!is_among(model, {"gpt2", "gemma4", "llama"})) fail("its tokenizer \"{}\" is not supported", model);
  Pipeline pipeline = model == "gpt2" ? read_byte_pairs(metadata, vocabulary_of(tokens), splitting)
                                      : read_pieces(metadata, vocabulary_of(tokens), types, model == "gemma4");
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
  const bool usually_begins = model != "gpt2" || is_like_llama3(splitting);
  settings.add_bos_token =
      metadata.flag("tokenizer.ggml.add_bos_token").value_or(usually_begins && !roles["bos_token"].empty());
  settings.add_bos_token |= model == "gemma4";  // Its first files say otherwise, but the model needs it.
  settings.add_eos_token = metadata.flag("tokenizer.ggml.add_eos_token").value_or(false);
  return pipeline;
}

}  // namespace outrider::tokenization
