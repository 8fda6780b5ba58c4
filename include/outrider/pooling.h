#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// For models that embed, classify or score a text, and generate nothing.
namespace outrider {

enum class PoolingTask : std::uint8_t {
  kEmbed,
  kClassify,    // A reranker is a classifier with one label.
  kTokenEmbed,  // The final state of each token.
};

// As vLLM spells them.
constexpr std::string_view name_of(PoolingTask task) {
  constexpr std::string_view kNames[] = {"embed", "classify", "token_embed"};
  return kNames[static_cast<int>(task)];
}

struct PoolingParams {
  PoolingTask task = PoolingTask::kEmbed;
  std::optional<int> dimensions;       // Keeps only so many of an embedding's first.
  std::optional<bool> use_activation;  // Normalizing, or a classifier's sigmoid or softmax. By default, the model's.
  int second_text = 0;                 // In a pair, the position from which tokens have the type 1. Zero is none.
  int first_pooled = 0;                // The tokens before it are an instruction, which is read but not pooled.
};

struct PoolingInfo {
  PoolingTask task = PoolingTask::kEmbed;  // A model that embeds also has kTokenEmbed.
  int width = 0;                           // Of an embedding, or the number of labels.
  std::vector<std::string> labels;         // As far as the config names them.
  // From sentence-transformers: texts to put before an input, by name.
  std::map<std::string, std::string> prompts;
  std::optional<std::string> default_prompt_name;
  bool pools_prompt = true;
  bool joins_pairs = false;  // Whether a pair without a template is one text, with no special tokens within.
};

}  // namespace outrider
