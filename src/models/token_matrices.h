#pragma once

#include <vector>

#include "models/model.h"

// The first `tokens` rows of a model's two tables, as it computes with them. The adaptation may be null.
namespace outrider {

std::vector<float> read_embedding(const Model& model, int tokens, const Adaptation* adaptation);
// Without its bias, if an adapter gives it one.
std::vector<float> read_head(const Model& model, int tokens, const Adaptation* adaptation);

}  // namespace outrider
