#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "checkpoint/model_source.h"

namespace outrider {

// The options and the HF_* variables, with the meanings that the Python client gives them.
struct HubSettings {
  std::string endpoint;  // Without a trailing slash.
  std::filesystem::path cache;
  std::string token;  // Empty for none.
  bool offline = false;
  bool show_progress = true;
  bool use_links = true;
  bool retry = true;
  // How long a server may be silent.
  std::chrono::seconds listing_timeout{};
  std::chrono::seconds download_timeout{};
};

HubSettings read_hub_settings(const SourceOptions& options);

// Replaces a leading ~, which no shell expands in a YAML file or a container's environment.
std::filesystem::path expand_home(const std::string& path);

}  // namespace outrider
