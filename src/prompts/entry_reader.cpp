#include "prompts/entry_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/trim.h"
#include "prompts/json_pieces.h"
#include "prompts/record.h"
#include "prompts/text_window.h"

namespace outrider::prompts {
namespace {

constexpr std::size_t kLookahead = std::size_t{1} << 20;  // The layout is judged by so much of the file.

// Parts of the file's text.
using Entries = std::vector<std::string_view>;

constexpr std::string_view kCompressed = "is compressed; unpack it first";
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"\x1F\x8B", kCompressed},
    {"\x28\xB5\x2F\xFD", kCompressed},
    {"version https://git-lfs",
     "is a Git LFS pointer, not the file itself; install git-lfs and run `git lfs pull` in its folder"},
    {"PK\x03\x04", "is a ZIP archive or a spreadsheet; save the prompts as JSON Lines, or as text with one a line"},
    {"PAR1\x15", "is Parquet; convert it with pandas: read_parquet(FILE).to_json(NEW, orient='records', lines=True)"}};

// Read as text, they would give prompts that are nonsense.
void refuse_other_formats(std::string_view text, const std::filesystem::path& path) {
  for (const auto& [signature, cause] : kSignatures) {
    if (text.starts_with(signature)) fail("{} {}", path.string(), cause);
  }
  constexpr std::size_t kSniffed = 64;
  if (text.substr(0, kSniffed).find('\0') != std::string_view::npos)
    fail(
        "{} is not text in UTF-8, or in UTF-16 with a byte-order mark; save the prompts as that, in JSON, JSON Lines "
        "or one a line",
        path.string());
}

std::string_view trimmed(std::string_view text) { return trim(text, kBlanks); }

Entries filled_lines(std::string_view text) {
  Entries lines;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (const std::string_view line = trimmed(text.substr(start, end - start)); !line.empty()) lines.push_back(line);
    start = end + 1;
  }
  return lines;
}

// Unlike the comments or the Markdown fence that may surround JSON.
bool is_content(std::string_view line) {
  return !line.starts_with("//") && !line.starts_with('#') && !line.starts_with("```");
}

Entries unwrapped(Entries lines) {
  lines.erase(lines.begin(), std::ranges::find_if(lines, is_content));
  while (!lines.empty() && !is_content(lines.back())) lines.pop_back();
  return lines;
}

std::string_view joined(const Entries& lines) { return {lines.front().begin(), lines.back().end()}; }

// Unlike prose that begins with "[INST]" or "{name}".
bool opens_json(std::string_view line) {
  if (!line.starts_with('{') && !line.starts_with('[')) return false;
  const std::string_view rest = trimmed(line.substr(1));
  return rest.empty() || rest.find_first_of("\"'{}[]") == 0;
}

// The name counts only where the content could be either.
bool is_json(const Entries& lines, bool are_all, const std::filesystem::path& extension) {
  if (2 * std::ranges::count_if(lines, opens_json) > std::ssize(lines)) return true;
  if (extension == ".json" || extension == ".jsonl")
    return std::ranges::any_of(lines, [](std::string_view line) { return opens_json(line) || line.starts_with('"'); });
  if (!opens_json(lines.front())) return false;
  if (lines.front().size() == 1) return true;
  if (are_all) return lines.back().ends_with('}') || lines.back().ends_with(']');
  return first_value(joined(lines)).size() > lines.front().size();
}

// Whether the lines are all one list or object, or its beginning, rather than JSON Lines whose first is cut short.
bool is_one_value(const Entries& lines) {
  const std::string_view text = joined(lines);
  if (!text.starts_with('[') && !text.starts_with('{')) return false;
  if (value_at(text, 0) == text) return true;
  const auto whole_lines = std::ranges::count_if(lines, [&](std::string_view line) {
    return line.front() == text.front() && line.back() == (text.front() == '[' ? ']' : '}');
  });
  return first_value(text) == text && 2 * whole_lines <= std::ssize(lines);
}

bool is_conversation(std::string_view list) {
  if (!list.starts_with('[')) return false;
  const std::string_view first = first_value(trimmed(list.substr(1)));
  return is_only_message(try_parse_json(nan_as_null(first)));
}

std::string_view unquoted(std::string_view key) { return key.substr(1, key.size() - 2); }

bool has_record_key(const Entries& members) {
  for (std::size_t i = 0; i < members.size(); i += 2) {
    if (is_record_key(unquoted(members[i]))) return true;
  }
  return false;
}

// The list whose key says that it has the prompts, or else records keyed by id, or else the only list.
Entries entries_within(std::string_view object, const std::filesystem::path& path) {
  constexpr std::string_view kUsualKeys[] = {"prompts", "questions", "data", "rows", "train"};
  const Entries members = split_values(inside(object));
  // The keys are tried first, which spares parsing a large object that only wraps the entries.
  if (has_record_key(members) && has_prompt(object)) return {object};
  const auto items = [](std::string_view list) {
    return is_conversation(list) ? Entries{list} : split_values(inside(list));
  };
  Entries lists;
  Entries keyed;
  for (std::size_t i = 1; i < members.size(); ++i) {
    const std::string_view key = unquoted(members[i - 1]);
    const std::string_view value = members[i];
    if (value.starts_with('[')) {
      if (std::ranges::count(kUsualKeys, key) > 0) return items(value);
      lists.push_back(value);
    } else if (value.starts_with('{') || (i % 2 == 1 && is_index(key))) {
      keyed.push_back(value);
    }
  }
  if (lists.empty()) return keyed.empty() || has_record_key(members) ? Entries{object} : keyed;
  if (lists.size() == 1) return items(lists.front());
  if (is_conversation(lists.front())) return lists;
  fail("{} holds several lists; give the one with prompts the key \"prompts\"", path.string());
}

std::string_view line_at(std::string_view text, std::size_t start) {
  return text.substr(start, text.find('\n', start) - start);
}

class EntryReader {
 public:
  EntryReader(const std::filesystem::path& path, const std::function<void(const Entry&)>& take)
      : path_(path), take_(take), window_(path) {}

  void read() {
    window_.fill(kLookahead);
    refuse_other_formats(window_.ahead(), path_);
    const Entries lines = content();
    if (!lines.empty() && is_json(lines, window_.reaches_end(), path_.extension())) {
      advance_to(lines.front());
      read_json();
    } else if (path_.extension() == ".csv" || path_.extension() == ".tsv") {
      fail("{} is a table; save its prompts as JSON Lines, or as a .txt file with one a line", path_.string());
    } else {
      stream(false, kBlanks);
    }
  }

 private:
  Entries content() const { return unwrapped(filled_lines(window_.ahead())); }

  void advance_to(std::string_view part) { window_.advance(part.data() - window_.ahead().data()); }

  void read_json() {
    const bool is_list = window_.ahead().starts_with('[');
    if (is_list && !is_conversation(window_.ahead()) && is_one_value(content())) {
      window_.advance(1);
      stream(true, " \t\n,:]");
    } else if (!is_list && load_if_one_value()) {
      for (const std::string_view entry : entries_within(joined(content()), path_)) {
        advance_to(entry);
        take_({.text = entry, .line = window_.line(), .is_json = true});
      }
    } else {
      stream(true, kSeparators);
    }
  }

  bool load_if_one_value() {
    for (; is_one_value(content()); window_.fill(2 * window_.ahead().size())) {
      if (window_.reaches_end()) return true;
    }
    return false;
  }

  void stream(bool json, std::string_view separators) {
    while (skip_to([&](std::string_view text) { return text.find_first_not_of(separators); })) {
      const std::string_view text = next_entry(json);
      const bool is_cut = text.size() == window_.ahead().size() && !window_.reaches_end();
      if (!json || is_content(text))
        take_({.text = trimmed(text), .line = window_.line(), .is_json = json, .is_too_long = is_cut});
      window_.advance(text.size());
      if (is_cut) skip_to([](std::string_view rest) { return rest.find('\n'); });
    }
  }

  // False if the file ends first.
  bool skip_to(const std::function<std::size_t(std::string_view)>& find) {
    while (true) {
      window_.advance(find(window_.ahead()));
      if (!window_.ahead().empty()) return true;
      if (window_.reaches_end()) return false;
      window_.fill(kLookahead);
    }
  }

  std::string_view next_entry(bool json) {
    if (window_.ahead().size() < kLookahead) window_.fill(2 * kLookahead);
    while (true) {
      const std::string_view text = (json ? value_at : line_at)(window_.text(), window_.position());
      const std::string_view ahead = window_.ahead();
      // Where nothing is indented, a value that the window cuts looks like a lone bracket.
      const bool may_go_on = text.size() == ahead.size() || (json && text.size() == 1 && first_value(ahead) == ahead);
      if (!may_go_on || window_.reaches_end() || ahead.size() >= kLongestEntry) return text;
      window_.fill(std::min(2 * ahead.size(), kLongestEntry));
    }
  }

  const std::filesystem::path& path_;
  const std::function<void(const Entry&)>& take_;
  TextWindow window_;
};

}  // namespace

void read_entries(const std::filesystem::path& path, const std::function<void(const Entry&)>& take) {
  EntryReader(path, take).read();
}

}  // namespace outrider::prompts
