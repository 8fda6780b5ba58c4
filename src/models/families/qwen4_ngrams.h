#pragma once

#include <optional>
#include <string>

#include "models/blocks/ngram_embedding.h"
#include "models/families/llama.h"

namespace outrider {

// For the layer `prefix`, if `ple_layer_ids` has it.
std::optional<NgramEmbedding> load_ngram_embedding(const Settings& config, WeightLoader& loader,
                                                   const std::string& prefix, int layer, const LlamaLayerShape& shape,
                                                   int streams);

}  // namespace outrider
