#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"

namespace outrider {

// A JSON object of settings, such as config.json. A null value counts as absent, and a value of the wrong type throws
// an Error that names the file and the key.
class Settings {
 public:
  Settings();
  // `origin` names the object in messages.
  Settings(Json object, std::string origin);
  static Settings read(const std::filesystem::path& path);
  static Settings parse(std::string_view text, std::string origin);

  const std::string& origin() const { return origin_; }
  const Json& json() const { return *object_; }

  bool has(std::string_view key) const { return find(key) != nullptr; }
  // Unlike `has`, true for a null value too.
  bool mentions(std::string_view key) const;
  // Present, and neither false nor empty.
  bool is_set(std::string_view key) const;
  bool is_text(std::string_view key) const;
  bool is_object(std::string_view key) const;
  std::vector<std::string> keys() const;

  std::optional<int> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::optional<Settings> child(std::string_view key) const;
  // A single value counts as a list of one.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  // A dimension: at least 1, and required unless there is a fallback.
  int size(std::string_view key, std::optional<int> fallback = {}) const;
  // A number above zero, likewise.
  double positive(std::string_view key, std::optional<double> fallback = {}) const;

  // A copy in which the keys of `patch` replace these.
  Settings patched(const Settings& patch) const;

 private:
  const Json* find(std::string_view key) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;
  int to_integer(std::string_view key, const Json& value) const;

  std::shared_ptr<const Json> object_;
  std::string origin_;
};

}  // namespace outrider
