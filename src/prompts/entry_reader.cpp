#include "prompts/entry_reader.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/text_reader.h"
#include "base/trim.h"
#include "prompts/record.h"

namespace outrider::prompts {
namespace {

constexpr std::size_t kNoEnd = std::string_view::npos;
constexpr std::size_t kLookahead = std::size_t{1} << 20;
constexpr std::size_t kLinesJudged = 32;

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

// Unlike prose that begins with "[INST]" or "{name}".
bool opens_json(std::string_view line) {
  line = trim(line);
  if (!line.starts_with('{') && !line.starts_with('[')) return false;
  const std::string_view rest = trim(line.substr(1));
  return rest.empty() || rest.find_first_of("\"'{}[]") == 0;
}

bool is_comment_or_fence(std::string_view line) {
  return line.starts_with("//") || line.starts_with('#') || line.starts_with("```");
}

enum class Layout : std::uint8_t { kText, kJsonLines, kJson };

// The name counts only where the content could be either. Comments are not allowed, but must not disguise the layout.
Layout layout_of(std::vector<std::string_view> lines, const std::filesystem::path& extension) {
  std::erase_if(lines, is_comment_or_fence);
  if (lines.empty()) return Layout::kText;
  const std::string_view first = trim(lines.front());
  // It must reach into any second line, or a long first record would look like the start of a document.
  const std::size_t judged = kLookahead + (lines.size() > 1 ? first.size() : 0);
  const std::string_view sample = std::string_view(first.begin(), lines.back().end()).substr(0, judged);
  const bool is_bracketed = first.starts_with('[') || first.starts_with('{');
  if (is_bracketed && begins_valid_json(nan_as_null(sample))) return Layout::kJson;

  const bool is_named = extension == ".json" || extension == ".jsonl";
  const auto stands_alone = [&](std::string_view line) {
    return (is_named || opens_json(line)) && is_valid_json(nan_as_null(line));
  };
  const auto alone = std::ranges::count_if(lines, stands_alone);
  // One list beside a stray line is still a list.
  const bool has_records = alone > 1 || (alone == 1 && first.starts_with('{'));
  const bool are_most = 2 * alone >= std::ssize(lines);
  const auto opening = std::ranges::count_if(lines, opens_json);
  const bool looks_like_json = is_named ? is_bracketed || opening > 0 || are_most : 2 * opening > std::ssize(lines);
  if (looks_like_json && first != "[" && has_records && (are_most || stands_alone(first))) return Layout::kJsonLines;
  const bool goes_on = is_bracketed && !stands_alone(first) && begins_valid_json(nan_as_null(first));
  return looks_like_json || goes_on ? Layout::kJson : Layout::kText;
}

std::size_t line_end(std::string_view text) { return text.find('\n'); }

// The comma or bracket after an item of a list. The parser could find it, but could not go on after a bad item.
std::size_t item_end(std::string_view text) {
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      i = json_string_end(text, i);
    } else if (depth <= 0 && (text[i] == ',' || text[i] == ']')) {
      return i;
    } else {
      depth += static_cast<int>(text[i] == '{' || text[i] == '[') - static_cast<int>(text[i] == '}' || text[i] == ']');
    }
  }
  return kNoEnd;
}

class EntryReader {
 public:
  EntryReader(const std::filesystem::path& path, const std::function<void(const Entry&)>& take)
      : path_(path), take_(take), reader_(path) {}

  void read() {
    const std::vector<std::string_view> lines = first_lines();
    refuse_other_formats(ahead(), path_);
    const Layout layout = layout_of(lines, path_.extension());
    if (layout == Layout::kText) {
      if (path_.extension() == ".csv" || path_.extension() == ".tsv")
        fail("{} is a table; save its prompts as JSON Lines, or as a .txt file with one a line", path_.string());
      while (pass_entry(Entry::Kind::kText, line_end) != 0) continue;
    } else if (layout == Layout::kJsonLines) {
      while (pass_entry(Entry::Kind::kRecord, line_end) != 0) continue;
    } else if (trim(lines.front()).starts_with('[') && !opens_conversation()) {
      read_list();
    } else {
      fill(kNoEnd);
      take_({Entry::Kind::kDocument, ahead(), line_});
    }
  }

 private:
  std::string_view ahead() const { return std::string_view(text_).substr(position_); }

  void advance(std::size_t bytes) {
    const std::string_view passed = ahead().substr(0, bytes);
    line_ += std::ranges::count(passed, '\n');
    position_ += passed.size();
  }

  void fill(std::size_t bytes) {
    text_.erase(0, std::exchange(position_, 0));
    while (text_.size() < bytes && !has_ended_) {
      const std::string piece = reader_.read_piece();
      has_ended_ = piece.empty();
      text_ += line_ends_.as_line_feeds(piece);
    }
  }

  // Reads on until `find_end` succeeds, the file ends, or the entry is too long.
  std::size_t measure(const std::function<std::size_t(std::string_view)>& find_end) {
    std::size_t size = find_end(ahead());
    for (; size == kNoEnd && !has_ended_ && ahead().size() < kLongestEntry; size = find_end(ahead()))
      fill(std::clamp(2 * ahead().size(), kLookahead, kLongestEntry));
    return size;
  }

  std::vector<std::string_view> first_lines() {
    std::vector<std::string_view> lines;
    measure([&](std::string_view text) {
      lines.clear();
      for (const auto piece : std::views::split(text, '\n')) {
        if (lines.size() == kLinesJudged) return std::size_t{0};
        if (const std::string_view line(piece.begin(), piece.end()); !trim(line).empty()) lines.push_back(line);
      }
      return kNoEnd;
    });
    return lines;
  }

  // Then the list is one record.
  bool opens_conversation() const {
    const std::string_view items = ahead().substr(ahead().find('[') + 1);
    return is_only_message(try_parse_json(nan_as_null(items.substr(0, item_end(items)))));
  }

  // Returns the character that ends the entry, or 0 at the end of the file.
  char pass_entry(Entry::Kind kind, std::size_t (*find_end)(std::string_view)) {
    std::size_t size = measure(find_end);
    if (size == kNoEnd && !has_ended_) {
      if (find_end == item_end)
        fail("{}:{}: an item does not end within {} MiB", path_.string(), line_, kLongestEntry >> 20);
      take_({Entry::Kind::kTooLong, {}, line_});
      for (; size == kNoEnd && !has_ended_; size = measure(find_end)) advance(kNoEnd);
    } else if (const std::string_view entry = trim(ahead().substr(0, size)); !entry.empty()) {
      const std::string_view blanks(ahead().begin(), entry.begin());
      take_({kind, entry, line_ + std::ranges::count(blanks, '\n')});
    }
    if (size == kNoEnd) return 0;
    const char end = ahead()[size];
    advance(size + 1);
    return end;
  }

  void read_list() {
    advance(ahead().find('[') + 1);
    char end = ',';
    while (end == ',') end = pass_entry(Entry::Kind::kRecord, item_end);
    // Whatever follows would otherwise be lost without a word.
    const std::size_t more = measure([](std::string_view text) { return text.find_first_not_of(" \t\n"); });
    if (end == 0) fail("{}:{}: the list does not end after this; check its brackets", path_.string(), line_);
    if (more != kNoEnd) fail("{}:{}: the list ends here, but the file goes on", path_.string(), line_);
  }

  const std::filesystem::path& path_;
  const std::function<void(const Entry&)>& take_;
  TextReader reader_;
  LineEnds line_ends_;
  std::string text_;
  std::size_t position_ = 0;
  std::int64_t line_ = 1;
  bool has_ended_ = false;
};

}  // namespace

void read_entries(const std::filesystem::path& path, const std::function<void(const Entry&)>& take) {
  EntryReader(path, take).read();
}

}  // namespace outrider::prompts
