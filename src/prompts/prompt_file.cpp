#include "prompts/prompt_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "prompts/json_pieces.h"
#include "prompts/record.h"

namespace outrider {
namespace prompts {
namespace {

// Parts of the file's text.
using Entries = std::vector<std::string_view>;

constexpr std::string_view kUtf16 = "is not UTF-8; save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`";
constexpr std::string_view kCompressed = "is compressed; unpack it first";
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"\xFF\xFE", kUtf16},
    {"\xFE\xFF", kUtf16},
    {"\x1F\x8B", kCompressed},
    {"\x28\xB5\x2F\xFD", kCompressed},
    {"PK\x03\x04", "is a ZIP archive or a spreadsheet; save the prompts as JSON Lines, or as text with one a line"},
    {"PAR1\x15", "is Parquet; convert it with pandas: read_parquet(FILE).to_json(NEW, orient='records', lines=True)"}};

// Read as text, they would give prompts that are nonsense.
void refuse_other_formats(std::string_view text, const std::filesystem::path& path) {
  for (const auto& [signature, cause] : kSignatures) {
    if (text.starts_with(signature)) fail("{} {}", path.string(), cause);
  }
  constexpr std::size_t kSniffed = 64;
  if (text.substr(0, kSniffed).find('\0') != std::string_view::npos)
    fail("{} is not text in UTF-8; save the prompts as that, in JSON, JSON Lines or one a line", path.string());
}

std::string with_unix_line_ends(std::string text) {
  std::size_t length = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  return text;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

Entries filled_lines(std::string_view text) {
  Entries lines;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (const std::string_view line = trimmed(text.substr(start, end - start)); !line.empty()) lines.push_back(line);
    start = end + 1;
  }
  return lines;
}

// Without the comments or the Markdown fence that may surround JSON.
Entries unwrapped(Entries lines) {
  const auto is_content = [](std::string_view line) {
    return !line.starts_with("//") && !line.starts_with('#') && !line.starts_with("```");
  };
  lines.erase(lines.begin(), std::ranges::find_if(lines, is_content));
  while (!lines.empty() && !is_content(lines.back())) lines.pop_back();
  return lines;
}

// Unlike prose that begins with "[INST]" or "{name}".
bool opens_json(std::string_view line) {
  if (!line.starts_with('{') && !line.starts_with('[')) return false;
  const std::string_view rest = trimmed(line.substr(1));
  return rest.empty() || rest.find_first_of("\"'{}[]") == 0;
}

// The name counts only where the content could be either.
bool is_json(const Entries& lines, const std::filesystem::path& extension) {
  if (2 * std::ranges::count_if(lines, opens_json) > std::ssize(lines)) return true;
  if (extension == ".json" || extension == ".jsonl")
    return std::ranges::any_of(lines, [](std::string_view line) { return opens_json(line) || line.starts_with('"'); });
  return opens_json(lines.front()) &&
         (lines.front().size() == 1 || lines.back().ends_with('}') || lines.back().ends_with(']'));
}

bool is_record(std::string_view text) {
  try {
    return !read_record(parse_json(text, "")).empty();
  } catch (const Error&) {
    return false;
  }
}

// The only list in an object, or else the one whose key says that it has the prompts. Empty if there is none.
std::string_view list_within(std::string_view object, const std::filesystem::path& path) {
  constexpr std::string_view kUsualKeys[] = {R"("prompts")", R"("questions")", R"("data")", R"("rows")", R"("train")"};
  const Entries members = split_values(inside(object));
  Entries lists;
  for (std::size_t i = 1; i < members.size(); ++i) {
    if (!members[i].starts_with('[')) continue;
    if (std::ranges::count(kUsualKeys, members[i - 1]) > 0) return members[i];
    lists.push_back(members[i]);
  }
  if (lists.size() > 1) fail("{} holds several lists; give the one with prompts the key \"prompts\"", path.string());
  return lists.empty() ? std::string_view() : lists.front();
}

Entries json_entries(std::string_view text, const std::filesystem::path& path) {
  const Entries values = split_values(text);
  // A list whose items are not indented is split too, if one of them is malformed.
  const bool is_one_list = text.starts_with('[') && (values.size() == 1 || first_value(text) == text);
  if (!is_one_list && (values.size() != 1 || !text.starts_with('{') || is_record(text))) return values;
  const std::string_view list = is_one_list ? text : list_within(text, path);
  if (list.empty()) return values;
  Entries items = split_values(inside(list));
  const bool is_one_conversation = !items.empty() && is_message(Json::parse(items.front(), nullptr, false));
  return is_one_conversation ? Entries{list} : items;
}

Json parse_line(std::string_view line) {
  Json text = line;
  try {
    text.dump();
  } catch (const Json::type_error&) {
    fail("it is not valid UTF-8; save the file as UTF-8");
  }
  return text;
}

Json parse_entry(std::string_view entry) {
  try {
    return parse_json(entry, "it");
  } catch (const Error& error) {
    // The parser counts lines from the entry's start, which would contradict the file's line number.
    std::string message = error.what();
    if (const std::size_t place = message.find(" at line "); place != std::string::npos)
      message.erase(place, message.find(':', place) - place);
    fail("{}", message);
  }
}

PromptFile read(std::string_view text, const std::filesystem::path& path) {
  const Entries lines = filled_lines(text);
  const Entries content = unwrapped(lines);
  const bool json = !content.empty() && is_json(content, path.extension());
  if (!json && (path.extension() == ".csv" || path.extension() == ".tsv"))
    fail("{} is a table; save its prompts as JSON Lines, or as a .txt file with one a line", path.string());
  const Entries entries = json ? json_entries({content.front().begin(), content.back().end()}, path) : lines;

  PromptFile file;
  const char* counted = text.data();
  std::ptrdiff_t line = 1;
  for (const std::string_view entry : entries) {
    line += std::count(std::exchange(counted, entry.data()), entry.data(), '\n');
    try {
      for (Json& messages : read_record(json ? parse_entry(entry) : parse_line(entry)))
        file.conversations.push_back(std::move(messages));
    } catch (const Error& error) {
      file.problems.push_back(fmt::format("{}:{}: {}", path.string(), line, error.what()));
    }
  }
  return file;
}

}  // namespace
}  // namespace prompts

PromptFile read_prompt_file(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  prompts::refuse_other_formats(text, path);
  PromptFile file = prompts::read(prompts::with_unix_line_ends(std::move(text)), path);
  if (!file.conversations.empty()) return file;
  if (file.problems.empty()) fail("{} has no prompts; give it one a line, as text or JSON", path.string());
  fail("{} has no usable prompt. The first problem is {}", path.string(), file.problems.front());
}

}  // namespace outrider
