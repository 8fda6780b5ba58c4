#include "base/parse_json.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.h"

namespace outrider {
namespace {

// As in Python, a repeated key keeps its first place and takes its last value. Sorting finds the repeats, because
// crafted keys could make a hash table quadratic; the hashes only make comparisons cheap.
Json make_object(std::vector<std::string>& keys, Json::array_t& values) {
  std::vector<std::tuple<std::size_t, std::string_view, std::size_t>> sorted;
  sorted.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) sorted.emplace_back(std::hash<std::string>{}(keys[i]), keys[i], i);
  std::sort(sorted.begin(), sorted.end());

  std::vector<bool> repeated(keys.size());
  for (std::size_t i = sorted.size(); i-- > 1;) {
    const auto& [hash, key, place] = sorted[i];
    const auto& [earlier_hash, earlier_key, earlier_place] = sorted[i - 1];
    if (hash != earlier_hash || key != earlier_key) continue;
    values[earlier_place] = std::move(values[place]);
    repeated[place] = true;
  }

  // An ordered object is a vector whose own insertion searches every member, and whose growth copies them all.
  Json::object_t members;
  members.reserve(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!repeated[i]) members.emplace_back(std::move(keys[i]), std::move(values[i]));
  }
  return Json(std::move(members));
}

// The library's wording without its error code, and without the offending text, which may be huge or not UTF-8.
std::string describe_syntax_error(std::string message, const std::string& token) {
  const std::size_t cause = message.find(" - ");
  if (cause == std::string::npos) return "a number is out of range";
  message.erase(0, cause + 3);
  const std::string_view quotation = "; last read: '";
  if (const std::size_t start = message.find(quotation); start != std::string::npos) {
    message.erase(start, quotation.size() + token.size() + 1);
  }
  return message;
}

// What people write or paste by hand, and the library's wording does not name.
std::string_view likely_remedy(std::string_view text, std::size_t place) {
  const std::string_view rest = text.substr(std::min(place, text.size()));
  const std::size_t previous = text.substr(0, place).find_last_not_of(" \t\r\n");
  if (previous != std::string_view::npos && text[previous] == ',' && (rest.starts_with('}') || rest.starts_with(']')))
    return "; remove the comma before it";
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#')) return "; JSON has no comments";
  if (rest.starts_with("```")) return "; remove the lines with ```";
  if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return "; JSON has no NaN or Infinity";
  if (rest.starts_with("True") || rest.starts_with("False") || rest.starts_with("None"))
    return "; write true, false or null";
  if (rest.starts_with('\'') || rest.starts_with("\u201c")) return "; put strings in straight double quotes";
  return rest.starts_with("\u00a0") ? "; replace its non-breaking spaces with plain ones" : "";
}

enum class Half : std::uint8_t { kNone, kHigh, kLow };
constexpr std::string_view kReplacementEscape = "\\ufffd";

// Which half of a surrogate pair the text begins with, as an escape.
Half escaped_half(std::string_view text) {
  if (!text.starts_with("\\u") || text.size() < kReplacementEscape.size()) return Half::kNone;
  unsigned unit = 0;  // Fewer than four digits cannot reach a surrogate.
  std::from_chars(text.data() + 2, text.data() + kReplacementEscape.size(), unit, 16);
  if (unit < 0xD800 || unit > 0xDFFF) return Half::kNone;
  return unit < 0xDC00 ? Half::kHigh : Half::kLow;
}

// The text itself, or else `copy`. Its length stays, and so does the place of any error.
std::string_view without_lone_surrogates(std::string_view text, std::string& copy) {
  constexpr std::size_t kEscape = kReplacementEscape.size();
  for (std::size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at + 2)) {
    const Half half = escaped_half(text.substr(at));
    if (half == Half::kHigh && escaped_half(text.substr(at + kEscape)) == Half::kLow) {
      at += kEscape;
    } else if (half != Half::kNone) {
      if (copy.empty()) copy = text;
      copy.replace(at, kEscape, kReplacementEscape);
    }
  }
  return copy.empty() ? text : copy;
}

// Builds a value from the events of nlohmann's parser, which does not recurse.
class JsonBuilder {
 public:
  JsonBuilder(std::string_view text, std::string_view what) : text_(text), what_(what), open_(1) {}

  Json take() { return std::move(open_.front().values.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(Json::number_float_t value, const std::string& /*spelling*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t& value) { return add(value); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool end_array() { return close(std::move(open_.back().values)); }
  bool end_object() { return close(make_object(open_.back().keys, open_.back().values)); }

  bool key(const std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& token, const Json::exception& error) const {
    const std::string_view before = text_.substr(0, position - 1);
    const auto line = std::count(before.begin(), before.end(), '\n') + 1;
    const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    fail("{} is not valid JSON at line {}, column {}: {}{}", what_, line, column,
         describe_syntax_error(error.what(), token), likely_remedy(text_, before.size()));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (std::ssize(open_) > kMaxJsonDepth) fail("{} is nested more than {} levels deep", what_, kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  bool close(Json finished) {
    open_.pop_back();
    return add(std::move(finished));
  }

  std::string_view text_;
  std::string_view what_;
  std::vector<Container> open_;  // The first receives the whole value.
};

class NumberSpeller : public JsonBuilder {
 public:
  using JsonBuilder::JsonBuilder;

  bool number_integer(Json::number_integer_t value) { return string(value == 0 ? "-0" : std::to_string(value)); }
  bool number_unsigned(Json::number_unsigned_t value) { return string(std::to_string(value)); }
  bool number_float(Json::number_float_t /*value*/, const std::string& spelling) { return string(spelling); }
};

class ErrorFinder : public JsonBuilder {
 public:
  using JsonBuilder::JsonBuilder;

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) {
    bytes_read = position;
    return false;
  }

  std::size_t bytes_read = std::string_view::npos;  // The end of the text counts as one.
};

template <typename Builder>
Builder read_with(std::string_view text, std::string_view what = "the text") {
  Builder builder(text, what);
  std::string copy;
  Json::sax_parse(without_lone_surrogates(text, copy), &builder);
  return builder;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what) { return read_with<JsonBuilder>(text, what).take(); }

Json try_parse_json(std::string_view text) {
  try {
    return parse_json(text, "the text");
  } catch (const Error&) {
    return Json::value_t::discarded;
  }
}

bool is_valid_json(std::string_view text) {
  std::string copy;
  return Json::accept(without_lone_surrogates(text, copy));
}

bool begins_valid_json(std::string_view text) try {
  return read_with<ErrorFinder>(text).bytes_read > text.size();
} catch (const Error&) {
  return false;
}

std::string spelling_of_number(std::string_view object, std::string_view key) {
  return read_with<NumberSpeller>(object).take().at(key);
}

std::size_t json_string_end(std::string_view text, std::size_t quote) {
  std::size_t i = quote + 1;
  while (i < text.size() && text[i] != '"' && text[i] != '\n') i += text[i] == '\\' ? 2 : 1;
  return i;
}

std::string nan_as_null(std::string_view text) {
  std::string json;
  std::size_t copied = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      i = json_string_end(text, i);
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

}  // namespace outrider
