#include "checkpoint/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <fstream>
#include <initializer_list>
#include <optional>

#include "base/error.h"
#include "base/host.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

fs::path user_home() {
  if (const auto home = environment("HOME")) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings;
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

fs::path first_path(std::initializer_list<const char*> variables, const fs::path& fallback) {
  for (const char* variable : variables) {
    if (const auto value = environment(variable)) return expand_home(*value);
  }
  return fallback;
}

std::string find_token(const SourceOptions& options, const fs::path& hub_home) {
  if (!options.token.empty()) return options.token;
  if (environment_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto value = environment(variable)) return *value;
  }
  std::string stored;
  std::ifstream(first_path({"HF_TOKEN_PATH"}, hub_home / "token")) >> stored;
  return stored;
}

// Secrets often arrive with a line break, which would end the header that carries them.
std::string without_whitespace(std::string token) {
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

std::chrono::seconds read_timeout(const char* variable) {
  constexpr double kLongest = 86'400;  // libcurl refuses the huge values that people set to mean "never".
  const std::string text = environment(variable).value_or("10");
  double seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || std::isnan(seconds) || seconds <= 0) {
    fail("{} is '{}'; set it to a positive number of seconds", variable, text);
  }
  return std::chrono::seconds(std::lround(std::clamp(seconds, 1.0, kLongest)));
}

}  // namespace

HubSettings read_hub_settings(const SourceOptions& options) {
  const fs::path hub_home =
      first_path({"HF_HOME"}, first_path({"XDG_CACHE_HOME"}, user_home() / ".cache") / "huggingface");
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return {
      .endpoint = endpoint,
      .cache = options.download_dir.empty() ? first_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home / "hub")
                                            : expand_home(options.download_dir),
      .token = without_whitespace(find_token(options, hub_home)),
      .offline = environment_flag("HF_HUB_OFFLINE") || environment_flag("TRANSFORMERS_OFFLINE"),
      .show_progress = !environment_flag("HF_HUB_DISABLE_PROGRESS_BARS"),
      .listing_timeout = read_timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = read_timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

fs::path expand_home(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? user_home().string() + path.substr(1) : path;
}

}  // namespace outrider
