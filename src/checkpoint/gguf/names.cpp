#include "checkpoint/gguf/names.h"

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/lower_case.h"

namespace outrider::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kPartEnding = "-00000-of-00000.gguf";
constexpr std::size_t kDigits = 5;

bool is_part(std::string_view name) {
  const auto fits = [](char actual, char model) {
    return model == '0' ? actual >= '0' && actual <= '9' : actual == model;
  };
  return name.size() > kPartEnding.size() &&
         std::ranges::equal(name.substr(name.size() - kPartEnding.size()), kPartEnding, fits);
}

std::string_view stem_of(std::string_view name) {
  return name.substr(0, name.size() - (is_part(name) ? kPartEnding : kExtension).size());
}

// Projectors of images are no models, and macOS leaves a "._" twin beside each file that it copies.
bool begins_model(const std::string& name) {
  const std::string path = "/" + lower_case(name);
  return name.ends_with(kExtension) && path.find("/.") == std::string::npos &&
         path.find("mmproj") == std::string::npos && part_names(name).front() == name;
}

bool has_ending(std::string_view name, std::string_view quantization) {
  const std::string stem = "/" + lower_case(stem_of(name));
  return stem.size() > quantization.size() && stem.ends_with(lower_case(quantization)) &&
         std::string_view("/-._").find(stem[stem.size() - quantization.size() - 1]) != std::string_view::npos;
}

// As in NAME-Q4_K_M-imat.gguf. An underscore after it would make it another quantization.
bool mentions(std::string_view name, std::string_view quantization) {
  for (std::size_t end = 0; end < name.size(); ++end) {
    const bool ends_word = std::string_view("/-.").find(name[end]) != std::string_view::npos;
    if (ends_word && has_ending(fmt::format("{}{}", name.substr(0, end), kExtension), quantization)) return true;
  }
  return has_ending(name, quantization);
}

// Removes those that `is_second_choice`, unless all are.
template <typename Test>
void prefer_others(std::vector<std::string>& names, const Test& is_second_choice) {
  if (!std::ranges::all_of(names, is_second_choice)) std::erase_if(names, is_second_choice);
}

// The words of a file's name, but for those that tell its type of weights or that it is a projector.
std::set<std::string> words_of_model(std::string_view name) {
  static const std::regex kWord("[a-z0-9_]+");
  static const std::regex kOther("mmproj|model|gguf|vision|ud|b?fp?(16|32)|(i?q|mxfp)[0-9].*");
  static const std::regex kJoinedType("_(?=(i?q|mxfp)[0-9])");  // As in gemma-4-E4B_q4_0-it.
  const std::string stem =
      std::regex_replace(lower_case(std::filesystem::path(name).filename().string()), kJoinedType, "-");
  std::set<std::string> words;
  for (std::sregex_iterator word(stem.begin(), stem.end(), kWord); word != std::sregex_iterator(); ++word) {
    if (!std::regex_match(word->str(), kOther)) words.insert(word->str());
  }
  return words;
}

std::string joined(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return path.extension() == kExtension && std::filesystem::is_regular_file(path, ignored);
}

std::vector<std::string> part_names(const std::string& name) {
  const int count = is_part(name) ? std::stoi(name.substr(name.size() - kExtension.size() - kDigits, kDigits)) : 0;
  if (count == 0) return {name};
  std::vector<std::string> names;
  for (int part = 1; part <= count; ++part)
    names.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem_of(name), part, count));
  return names;
}

FileNames list_candidates(const std::filesystem::path& folder) {
  FileNames names = list_files(folder);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    for (const std::string& name : list_files(entry.path())) {
      if (name.ends_with(kExtension)) names.insert(entry.path().filename() / name);
    }
  }
  return names;
}

bool is_only_format(const FileNames& names) {
  return std::ranges::any_of(names, begins_model) &&
         !choose_weight_file(names, WeightFormat::kAuto, WeightRole::kModel) &&
         !choose_weight_file(names, WeightFormat::kAuto, WeightRole::kAdapter);
}

std::optional<std::string> choose_projector(const FileNames& names, std::string_view model) {
  const std::set<std::string> own = words_of_model(model);
  std::optional<std::string> best;
  std::pair<std::size_t, bool> best_rank;
  for (const std::string& name : names) {
    const std::string path = "/" + lower_case(name);
    if (!name.ends_with(kExtension) || path.find("mmproj") == std::string::npos || path.find("/.") != std::string::npos)
      continue;
    const std::set<std::string> words = words_of_model(name);
    const std::pair rank(words.size(), path.find("f16") != std::string::npos);
    if (!std::ranges::includes(own, words) || (best && rank <= best_rank)) continue;
    best = name;
    best_rank = rank;
  }
  return best;
}

std::string choose_model(const FileNames& names, std::string_view wanted, std::string_view place) {
  if (wanted.ends_with(kExtension) && names.contains(wanted)) return part_names(std::string(wanted)).front();
  std::vector<std::string> models;
  std::ranges::copy_if(names, std::back_inserter(models), begins_model);
  if (models.empty()) fail("{} has no GGUF model; name one that has, or leave out '{}'", place, wanted);
  std::vector<std::string> found = models;
  std::erase_if(found, [&](const std::string& name) { return !wanted.empty() && !mentions(name, wanted); });
  if (found.empty()) fail("{} has no GGUF model '{}'; it has {}", place, wanted, joined(models));
  if (!wanted.empty()) {
    // Some publishers add a variant of a quantization, or the same model in parts.
    prefer_others(found, [&](const std::string& name) { return !has_ending(name, wanted); });
    prefer_others(found, [&](const std::string& name) { return has_ending(name, fmt::format("UD-{}", wanted)); });
    prefer_others(found, is_part);
  }
  if (found.size() > 1) {
    fail("{0} has several GGUF models; choose one as {0}:QUANTIZATION or {0}/FILE from {1}", place, joined(found));
  }
  return found.front();
}

}  // namespace outrider::gguf
