#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <utility>

#include "text/jinja/error.h"
#include "text/jinja/objects.h"
#include "text/jinja/operators.h"

namespace outrider::jinja {
namespace {

// fmt picks the same shortest digits as Python, and changes to an exponent at the same sizes.
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == kNotFound ? text + ".0" : text;
}

std::list<const Dict::Entry*> entries_of(const Dict& dict, bool sort_keys) {
  std::list<const Dict::Entry*> entries;
  for (const Dict::Entry& entry : dict) entries.push_back(&entry);
  if (sort_keys) entries.sort([](const Dict::Entry* a, const Dict::Entry* b) { return less(a->first, b->first); });
  return entries;
}

std::string escape_for_python(std::uint32_t character, std::string_view quote) {
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  if (character == '\t') return "\\t";
  if (character == '\\' || std::cmp_equal(character, int{quote[0]})) return "\\" + encode(character);
  if (is_printable(character)) return encode(character);
  if (character <= 0xFF) return fmt::format("\\x{:02x}", character);
  return character <= 0xFFFF ? fmt::format("\\u{:04x}", character) : fmt::format("\\U{:08x}", character);
}

class ReprWriter {
 public:
  ReprWriter(TextBuilder& out, bool sort_keys) : out_(out), sort_keys_(sort_keys) {}

  void write(const Value& value) {
    const Budget::Level level;
    switch (value.type()) {
      case Value::Type::kUndefined:
        return write_text("Undefined");
      case Value::Type::kNone:
        return write_text("None");
      case Value::Type::kBool:
        return write_text(value.truthy() ? "True" : "False");
      case Value::Type::kInt:
        return write_text(fmt::format("{}", value.integer()));
      case Value::Type::kFloat:
        return write_text(float_repr(value.number()));
      case Value::Type::kString:
        return write_string(value);
      case Value::Type::kSequence:
        return write_sequence(value);
      case Value::Type::kDict:
        return write_dict(value.dict());
      case Value::Type::kObject:
        return write_object(value);
    }
  }

 private:
  void write_text(std::string_view text) { out_ << text; }

  void write_string(const Value& value) {
    std::string_view text = value.string();
    const std::string_view quote = text.find('\'') != kNotFound && text.find('"') == kNotFound ? "\"" : "'";
    out_ << (value.is_markup() ? "Markup(" : "") << quote;
    while (!text.empty()) out_ << escape_for_python(pop_front(text), quote);
    out_ << quote << (value.is_markup() ? ")" : "");
  }

  void write_sequence(const Value& value) {
    const bool is_view = !value.is_list() && !value.is_tuple();
    if (is_view) out_ << value.type_name() << "(";
    out_ << (value.is_tuple() ? "(" : "[");
    for (std::string_view separator; const Value& item : value.items()) {
      out_ << std::exchange(separator, ", ");
      write(item);
    }
    if (value.is_tuple() && value.length() == 1) out_ << ",";
    out_ << (value.is_tuple() ? ")" : "]") << (is_view ? ")" : "");
  }

  void write_dict(const Dict& dict) {
    out_ << "{";
    for (std::string_view separator; const Dict::Entry* entry : entries_of(dict, sort_keys_)) {
      out_ << std::exchange(separator, ", ");
      write(entry->first);
      out_ << ": ";
      write(entry->second);
    }
    out_ << "}";
  }

  void write_object(const Value& value) {
    out_ << "<" << value.type_name();
    if (auto* space = object_cast<Namespace>(value)) {
      out_ << " ";
      write_dict(space->attributes());
    }
    out_ << ">";
  }

  TextBuilder& out_;
  bool sort_keys_;
};

std::string escape_for_json(std::uint32_t character) {
  constexpr std::u32string_view kSpecial = U"\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  if (const std::size_t special = kSpecial.find(character); special != kNotFound) return {'\\', kLetters[special]};
  if (character <= 0xFFFF) return fmt::format("\\u{:04x}", character);
  const std::uint32_t beyond = character - 0x10000;
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (beyond >> 10), 0xDC00 + (beyond & 0x3FF));
}

class JsonWriter {
 public:
  JsonWriter(TextBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    Budget::spend();
    if (value.is_string()) {
      write_string(value.string());
    } else if (value.is_list() || value.is_tuple()) {
      write_container("[", value.items(), "]", [&](const Value& item) { write(item); });
    } else if (value.is_dict()) {
      write_container("{", entries_of(value.dict(), style_.sort_keys), "}", [&](const Dict::Entry* entry) {
        write_string(entry->first.is_string() ? entry->first.string() : scalar(entry->first));
        out_ << style_.key_separator;
        write(entry->second);
      });
    } else {
      out_ << scalar(value);
    }
  }

 private:
  static std::string scalar(const Value& value) {
    value.require_defined();
    if (value.is_none()) return "null";
    if (value.type() == Value::Type::kBool) return value.truthy() ? "true" : "false";
    if (!value.is_number()) raise("a {} cannot be written as JSON", value.type_name());
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return repr(value);
  }

  void write_string(std::string_view text) {
    const auto needs_escape = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (style_.ensure_ascii && byte > '~');
    };
    Budget::spend(text.size() / 16);
    out_ << "\"";
    while (!text.empty()) {
      const std::size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
      out_ << text.substr(0, plain);
      text.remove_prefix(plain);
      if (!text.empty()) out_ << escape_for_json(pop_front(text));
    }
    out_ << "\"";
  }

  template <typename Members, typename WriteMember>
  void write_container(std::string_view open, const Members& members, std::string_view close, WriteMember write_one) {
    out_ << open;
    ++depth_;
    for (std::string_view separator; const auto& member : members) {
      out_ << std::exchange(separator, style_.item_separator);
      break_line();
      write_one(member);
    }
    --depth_;
    if (!members.empty()) break_line();
    out_ << close;
  }

  void break_line() {
    if (style_.indent) (out_ << "\n").repeat(*style_.indent, depth_);
  }

  TextBuilder& out_;
  const JsonStyle& style_;
  std::size_t depth_ = 0;
};

}  // namespace

void print(TextBuilder& out, const Value& value) {
  if (value.is_string()) {
    out << value.string();
  } else if (!value.is_undefined()) {
    ReprWriter(out, /*sort_keys=*/false).write(value);
  }
}

std::string to_text(const Value& value) {
  TextBuilder out;
  print(out, value);
  return out.take();
}

Value stringify(const Value& value) { return value.is_string() ? value : Value(to_text(value)); }

std::string repr(const Value& value, bool sort_keys) {
  TextBuilder out;
  ReprWriter(out, sort_keys).write(value);
  return out.take();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(out, style).write(value);
  return out.take();
}

}  // namespace outrider::jinja
