#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "outrider/json.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizers.h"

namespace outrider::tokenization {

// Tokenizer classes of Transformers whose behaviour is in their code rather than in the files.
enum class Family : std::uint8_t { kOther, kGpt2, kLlama, kQwen2 };

// What tokenizer_config.json, special_tokens_map.json and added_tokens.json say. Any of them may be missing.
struct Settings {
  Family family = Family::kOther;
  // These override the flags that the vocabulary's own file gives.
  std::vector<AddedToken> added_tokens;
  // From added_tokens.json, which gives only ids.
  std::vector<AddedToken> unflagged_tokens;
  // Tokens with a role (bos_token, pad_token...) and additional special tokens. They have no id yet.
  std::vector<AddedToken> special_tokens;
  // Absent if not mentioned, and empty if null.
  std::optional<std::string> bos_token;
  std::optional<std::string> eos_token;
  std::optional<bool> add_prefix_space;
  bool add_bos_token = false;
  bool add_eos_token = false;
  bool legacy = true;
  bool split_special_tokens = false;
  bool lowers_first = false;  // From sentence-transformers' sentence_bert_config.json.
  BertNormalization bert;     // For a vocab.txt.
};

Settings read_settings(const std::filesystem::path& folder);
// From the folder's added_tokens.json, if it has one.
void read_added_tokens(const std::filesystem::path& folder, Settings& settings);

// From a string, or an object with "content" and flags. It is special if the object or `special` says so.
AddedToken read_added_token(const Json& value, bool special);

}  // namespace outrider::tokenization
