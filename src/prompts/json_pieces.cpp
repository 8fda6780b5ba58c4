#include "prompts/json_pieces.h"

#include <algorithm>

#include "base/parse_json.h"

namespace outrider::prompts {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

// The place of the closing quote, or of the end of the line if there is none.
std::size_t string_end(std::string_view text, std::size_t quote) {
  std::size_t i = quote + 1;
  while (i < text.size() && text[i] != '"' && text[i] != '\n') i += text[i] == '\\' ? 2 : 1;
  return i;
}

std::size_t indentation(std::string_view text, std::size_t place) {
  const std::size_t line = text.rfind('\n', place) + 1;
  return text.find_first_not_of(kBlanks, line) - line;
}

// The end of the last line that belongs to the value at `start`, going by indentation.
std::size_t indented_end(std::string_view text, std::size_t start) {
  const std::size_t depth = indentation(text, start);
  for (std::size_t end = text.find('\n', start); end != kNone; end = text.find('\n', end + 1)) {
    const std::size_t next = text.find_first_not_of(" \t", end + 1);
    if (next == kNone) break;
    const bool goes_on = text[next] == '\n' || text[next] == '}' || text[next] == ']';
    if (!goes_on && next - (end + 1) <= depth) return end;
  }
  return text.size();
}

// Its brackets, which close after `length` bytes, are believed only if a comma follows and the indentation agrees.
std::string_view malformed_value(std::string_view text, std::size_t start, std::size_t length) {
  const std::string_view end = text.substr(start + length - 1, 2);
  const bool is_item = end == "}," || end == "],";
  return text.substr(start, indented_end(is_item ? text.substr(0, start + length) : text, start) - start);
}

}  // namespace

std::string nan_as_null(std::string_view text) {
  std::string json;
  std::size_t copied = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      i = string_end(text, i);
      continue;
    }
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!text.substr(i).starts_with(word)) continue;
      json.append(text, copied, i - copied).append("null");
      copied = i + word.size();
      i = copied - 1;
      break;
    }
  }
  json.append(text, copied);
  return json;
}

std::string_view first_value(std::string_view text) {
  if (text.starts_with('"')) return text.substr(0, string_end(text, 0) + 1);
  if (!text.starts_with('{') && !text.starts_with('[')) return text.substr(0, text.find_first_of(",\n"));
  int depth = 0;
  // The limit keeps a file of unclosed lines from being scanned once for each.
  for (std::size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    if (text[i] == '"') {
      i = string_end(text, i);
    } else if (text[i] == '{' || text[i] == '[') {
      ++depth;
    } else if ((text[i] == '}' || text[i] == ']') && --depth == 0) {
      return text.substr(0, i + 1);
    }
  }
  return text;
}

std::string_view value_at(std::string_view text, std::size_t start) {
  const std::string_view value = first_value(text.substr(start));
  const bool is_valid = is_valid_json(value) || is_valid_json(nan_as_null(value));
  return is_valid ? value : malformed_value(text, start, value.size());
}

std::vector<std::string_view> split_values(std::string_view text) {
  std::vector<std::string_view> values;
  for (std::size_t start = text.find_first_not_of(kSeparators); start != kNone;) {
    const std::string_view value = value_at(text, start);
    values.push_back(value);
    start = text.find_first_not_of(kSeparators, start + value.size());
  }
  return values;
}

std::string_view inside(std::string_view container) {
  container = container.substr(0, container.find_last_not_of(kSeparators) + 1);
  const bool is_closed = container.ends_with(container.front() == '[' ? ']' : '}');
  return container.substr(1, container.size() - (is_closed ? 2 : 1));
}

}  // namespace outrider::prompts
