#include "prompts/prompt_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/text_reader.h"
#include "prompts/entry_reader.h"
#include "prompts/record.h"
#include "prompts/sample.h"

namespace outrider {
namespace prompts {
namespace {

Json parse_line(std::string_view line) {
  check_text(line, "it");
  return line;
}

Json parse_value(std::string_view entry) {
  try {
    return parse_json(nan_as_null(entry), "it");
  } catch (const Error& error) {
    // The parser counts lines from the entry's start, which would contradict the file's line number.
    std::string message = error.what();
    if (const std::size_t place = message.find(" at line "); place != std::string::npos)
      message.erase(place, message.find(':', place) - place);
    fail("{}", message);
  }
}

class Collector {
 public:
  explicit Collector(const PromptLimits& limits) : sample_(limits.prompts, limits.bytes) {}

  void read(const std::filesystem::path& path) {
    path_ = path.string();
    first_problem_.clear();
    const std::int64_t found_before = set_.found;
    read_entries(path, [&](const Entry& entry) { add(entry); });
    if (set_.found > found_before) return;
    if (first_problem_.empty()) fail("{} has no prompts; give it one a line, as text or JSON", path_);
    fail("{} has no usable prompt. The first problem is {}", path_, first_problem_);
  }

  PromptSet take() && {
    if (skipped_ > kMostProblemsShown)
      set_.warnings.push_back(fmt::format("skipped {} more", skipped_ - kMostProblemsShown));
    const bool has_all = sample_.has_all();
    set_.prompts = std::move(sample_).take();
    if (!has_all)
      set_.warnings.push_back(fmt::format("kept a sample of {} of the {} prompts", set_.prompts.size(), set_.found));
    return std::move(set_);
  }

 private:
  static constexpr std::int64_t kMostProblemsShown = 20;

  void add(const Entry& entry) {
    const auto keep = [&](const Json& prompt) {
      ++set_.found;
      sample_.add(prompt.dump(-1, ' ', false, Json::error_handler_t::replace));
    };
    const auto skip = [&](std::string_view cause) {
      const auto more_lines = entry.kind == Entry::Kind::kRecord ? std::ranges::count(entry.text, '\n') : 0;
      const std::string end = more_lines > 0 ? fmt::format("-{}", entry.line + more_lines) : "";
      const std::string problem = fmt::format("{}:{}{}: {}", path_, entry.line, end, cause);
      if (first_problem_.empty()) first_problem_ = problem;
      if (++skipped_ <= kMostProblemsShown) set_.warnings.push_back("skipped " + problem);
    };
    const bool is_whole = entry.kind == Entry::Kind::kDocument;
    const Json document = is_whole ? parse_json(nan_as_null(entry.text), path_) : Json();
    try {
      if (is_whole) return read_document(document, keep, skip);
      if (entry.kind == Entry::Kind::kTooLong) fail("it does not end within {} MiB", kLongestEntry >> 20);
      read_record(entry.kind == Entry::Kind::kText ? parse_line(entry.text) : parse_value(entry.text), keep, skip);
    } catch (const Error& error) {
      skip(error.what());
    }
  }

  Sample sample_;
  PromptSet set_;
  std::int64_t skipped_ = 0;
  std::string path_;
  std::string first_problem_;  // In that file.
};

}  // namespace
}  // namespace prompts

PromptSet read_prompt_files(const std::vector<std::filesystem::path>& paths, const PromptLimits& limits) {
  prompts::Collector collector(limits);
  for (const std::filesystem::path& path : paths) collector.read(path);
  return std::move(collector).take();
}

}  // namespace outrider
