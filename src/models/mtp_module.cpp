#include "models/mtp_module.h"

#include <string_view>

namespace outrider {
namespace {

// Some families number it as the layer after their last, and there may be more after that.
std::optional<std::string> prefix_of_numbered_module(const TensorMap& tensors) {
  constexpr std::string_view kMark = "eh_proj.weight";
  std::optional<std::string> prefix;
  for (const auto& [name, tensor] : tensors) {
    // Of two numbers, the shorter is the smaller.
    if (name.ends_with(kMark) && (!prefix || name.size() - kMark.size() < prefix->size()))
      prefix = name.substr(0, name.size() - kMark.size());
  }
  return prefix;
}

}  // namespace

TensorMap find_mtp_tensors(const TensorMap& tensors) {
  TensorMap found;
  for (const auto& [name, tensor] : tensors) {
    if (const std::size_t at = ('.' + name).find(".mtp."); at != std::string::npos)
      found.emplace(name.substr(at), tensor);
  }
  if (!found.empty()) return found;
  const std::optional<std::string> prefix = prefix_of_numbered_module(tensors);
  for (const auto& [name, tensor] : tensors) {
    if (prefix && name.starts_with(*prefix)) found.emplace("mtp." + name.substr(prefix->size()), tensor);
  }
  return found;
}

}  // namespace outrider
