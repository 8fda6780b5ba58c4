#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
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

// Replaces $NAME and ${NAME}, but leaves those that are not set.
std::string expand_variables(std::string text) {
  const auto is_in_name = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
  for (std::size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const bool is_braced = text[at + 1] == '{';
    const std::size_t first = at + (is_braced ? 2 : 1);
    std::size_t last = first;
    while (is_in_name(text[last])) ++last;
    const auto value = environment(text.substr(first, last - first).c_str());
    const bool is_known = value && (!is_braced || text[last] == '}');
    if (is_known) text.replace(at, last + (is_braced ? 1 : 0) - at, *value);
    at += is_known ? value->size() : 1;
  }
  return text;
}

fs::path first_path(std::initializer_list<const char*> variables, const fs::path& fallback) {
  for (const char* variable : variables) {
    if (const auto value = environment(variable)) return expand_variables(expand_home(*value));
  }
  return fallback;
}

std::string find_token(const SourceOptions& options, const fs::path& hub_home) {
  if (!options.token.empty()) return options.token;
  if (environment_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return "";
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (const auto value = environment(variable)) return *value;
  }
  const fs::path path = first_path({"HF_TOKEN_PATH"}, hub_home / "token");
  std::string stored;
  if (std::error_code ignored; access(path.c_str(), R_OK) == 0 && !fs::is_directory(path, ignored))
    std::istringstream(read_text_file(path)) >> stored;
  return stored;
}

// Secrets often arrive with a line break, which would end the header that carries them.
std::string without_whitespace(std::string token) {
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

std::chrono::seconds read_timeout(const char* variable) {
  constexpr double kLongest = 86'400;  // libcurl refuses the huge values that people set to mean "never".
  constexpr std::chrono::seconds kDefault(10);
  const std::string text = environment(variable).value_or("0");
  double seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || std::isnan(seconds) || seconds < 0) {
    fail("{} is '{}'; set it to a positive number of seconds", variable, text);
  }
  return seconds == 0 ? kDefault : std::chrono::seconds(std::lround(std::clamp(seconds, 1.0, kLongest)));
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
      .offline = environment_flag(environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE"),
      .show_progress = !environment_flag("HF_HUB_DISABLE_PROGRESS_BARS"),
      .use_links = !environment_flag("HF_HUB_DISABLE_SYMLINKS"),
      .listing_timeout = read_timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = read_timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

fs::path expand_home(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? user_home().string() + path.substr(1) : path;
}

}  // namespace outrider
