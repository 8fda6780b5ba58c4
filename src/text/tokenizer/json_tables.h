#pragma once

#include <filesystem>
#include <vector>

#include "outrider/json.h"
#include "text/tokenizer/vocabulary.h"

namespace outrider::tokenization {

// The bulk of a tokenizer's JSON. As a document tree it would take ten times the memory, and far longer to build.
struct JsonTables {
  Vocabulary vocabulary;
  std::vector<double> scores;  // Unigram's, by id.
  StringList merge_halves;
};

// Streams model.vocab and model.merges into tables, and everything else into `rest`.
JsonTables read_tokenizer_tables(const std::filesystem::path& path, Json& rest);
// For a file that holds nothing but a vocabulary.
Vocabulary read_vocabulary_json(const std::filesystem::path& path);

}  // namespace outrider::tokenization
