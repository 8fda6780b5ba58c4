#pragma once

#include <memory>

#include "checkpoint/input_file.h"
#include "checkpoint/weight_files.h"

namespace outrider {

// The state dictionary in a file that torch.save wrote, as a zip archive or in the format before PyTorch 1.6.
TensorMap read_torch_file(const std::shared_ptr<const InputFile>& file);

}  // namespace outrider
