// Fetches and reads a checkpoint for the Python tests.
//
//   checkpoint_probe SOURCE [stage=describe|fetch|read] [format=safetensors|pt] [role=adapter] [revision=...]
//                    [download_dir=...] [token=...] [quantized=yes]
//
// It prints the folder and then, for each tensor, a line of name, type and shape followed by the tensor's bytes.

#include <algorithm>
#include <cstdio>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/model_source.h"
#include "checkpoint/quantized/gather.h"
#include "checkpoint/quantized/scheme.h"
#include "checkpoint/weight_files.h"

namespace outrider {
namespace {

// In pieces that ignore the boundaries of rows and elements, as the interface allows.
void print_tensor(const HostTensor& tensor) {
  constexpr std::size_t kPiece = 1021;
  fmt::print("{}\t{}\t{}\t{}\n", tensor.name, name_of(tensor.dtype), describe_shape(tensor.shape), tensor.bytes());
  std::vector<std::byte> piece;
  for (std::size_t offset = 0; offset < tensor.bytes(); offset += kPiece) {
    piece.resize(std::min(kPiece, tensor.bytes() - offset));
    tensor.read(offset, piece);
    std::fwrite(piece.data(), 1, piece.size(), stdout);
  }
}

void run(const std::string& name, std::map<std::string, std::string> settings) {
  const WeightFormat format = settings["format"] == "safetensors" ? WeightFormat::kSafetensors
                              : settings["format"] == "pt"        ? WeightFormat::kPickle
                                                                  : WeightFormat::kAuto;
  const WeightRole role = settings["role"] == "adapter" ? WeightRole::kAdapter : WeightRole::kModel;
  const ModelSource source(name, {settings["revision"], settings["download_dir"], settings["token"]});
  fmt::print("{}\n", source.folder().string());
  if (settings["stage"] == "describe") return;
  source.fetch_weights(format, role);
  if (settings["stage"] == "fetch") return;
  TensorMap tensors = open_weights(source.folder(), format, role);
  if (settings.contains("quantized")) {
    const Settings config = Settings::read(source.folder() / "config.json");
    gather_quantized_modules(read_quantization_scheme(config, source.folder()).value(), name, tensors);
  }
  for (const auto& [key, tensor] : tensors) print_tensor(tensor);
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  std::map<std::string, std::string> settings;
  for (const std::string setting : std::span(argv, argc).subspan(2)) {
    const std::size_t equals = setting.find('=');
    settings[setting.substr(0, equals)] = setting.substr(equals + 1);
  }
  try {
    outrider::run(argv[1], settings);
  } catch (const outrider::Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
