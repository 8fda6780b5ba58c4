#pragma once

#include <filesystem>
#include <memory>

#include "outrider/tokenizer.h"

namespace outrider {

// Whether the folder holds any of the files that `load_tokenizer` reads a vocabulary from.
bool has_tokenizer(const std::filesystem::path& folder);

// Reads tokenizer.json, else tokenizer.model, else vocab.json with merges.txt, with the settings beside them.
// A GGUF file may stand for the folder. The folder `additions` may have an added_tokens.json with further tokens.
std::unique_ptr<const Tokenizer> load_tokenizer(const std::filesystem::path& folder,
                                                const std::filesystem::path& additions = {});

}  // namespace outrider
