#pragma once

#include <memory>

#include "checkpoint/input_file.h"
#include "checkpoint/weight_files.h"

namespace outrider {

TensorMap read_safetensors(const std::shared_ptr<const InputFile>& file);

}  // namespace outrider
