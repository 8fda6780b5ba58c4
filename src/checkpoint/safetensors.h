#pragma once

#include <memory>

#include "checkpoint/input_file.h"
#include "checkpoint/weight_files.h"

namespace outrider {

TensorMap read_safetensors(const std::shared_ptr<const InputFile>& file);
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, HostTensor>& tensors);

}  // namespace outrider
