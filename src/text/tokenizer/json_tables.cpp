#include "text/tokenizer/json_tables.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/parse_json.h"
#include "text/tokenizer/readers.h"

namespace outrider::tokenization {
namespace {

// Receives the events of nlohmann's parser.
class TableReader {
 public:
  TableReader(Json& rest, bool only_vocabulary) : rest_(rest), only_vocabulary_(only_vocabulary) {}

  JsonTables take() {
    if (ids_.empty()) fail("it has no vocabulary");
    return {Vocabulary(std::move(pieces_), std::move(ids_)), std::move(scores_), std::move(halves_)};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool binary(const Json::binary_t& /*value*/) { return add(nullptr); }
  bool number_integer(Json::number_integer_t value) { return number(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return number(value); }
  bool number_float(Json::number_float_t value, const std::string& /*spelling*/) { return number(value); }
  bool start_object(std::size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(std::size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool parse_error(std::size_t, const std::string&, const Json::exception&) { return false; }

  bool key(const std::string& name) {
    if (table_ == Table::kIds) {
      pieces_.push_back(name);
    } else {
      key_ = name;
    }
    return true;
  }

  bool string(const std::string& value) {
    if (table_ == Table::kMerges && !in_pair_) {
      if (!value.starts_with("#version")) append_merge(value, halves_);
    } else if (table_ == Table::kMerges) {
      halves_.push_back(value);
      ++pair_size_;
    } else if (table_ == Table::kScores && in_pair_ && pair_size_++ == 0) {
      ids_.push_back(checked_token_id(std::ssize(ids_)));
      pieces_.push_back(value);
    } else {
      add(value);
    }
    return true;
  }

 private:
  // {"piece": id}, [["piece", score]], and ["left right"] or [["left", "right"]].
  enum class Table : std::uint8_t { kNone, kIds, kScores, kMerges };

  [[noreturn]] void malformed() const {
    fail("an entry of \"{}\" is malformed", table_ == Table::kMerges ? "merges" : "vocab");
  }

  template <typename Number>
  bool number(Number value) {
    if (table_ == Table::kIds && std::is_integral_v<Number>) {
      ids_.push_back(checked_token_id(static_cast<std::int64_t>(value)));
    } else if (table_ == Table::kScores && in_pair_ && pair_size_++ == 1) {
      scores_.push_back(static_cast<double>(value));
    } else {
      add(value);
    }
    return true;
  }

  Json& place(Json value) {
    if (table_ != Table::kNone) malformed();
    if (open_.empty()) return rest_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  Table table_opened_by(Json::value_t kind) const {
    const bool is_object = kind == Json::value_t::object;
    if (only_vocabulary_) return is_object && open_.empty() ? Table::kIds : Table::kNone;
    if (open_.size() != 2 || !in_model_) return Table::kNone;
    if (key_ == "vocab") return is_object ? Table::kIds : Table::kScores;
    return key_ == "merges" && !is_object ? Table::kMerges : Table::kNone;
  }

  bool open(Json::value_t kind) {
    if (table_ != Table::kNone) {
      if (table_ == Table::kIds || kind != Json::value_t::array || std::exchange(in_pair_, true)) malformed();
      pair_size_ = 0;
      return true;
    }
    table_ = table_opened_by(kind);
    if (table_ != Table::kNone) return true;
    if (std::ssize(open_) >= kMaxJsonDepth) fail("it is nested more than {} levels deep", kMaxJsonDepth);
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(&place(kind));
    return true;
  }

  bool close() {
    if (std::exchange(in_pair_, false)) {
      if (pair_size_ != 2) malformed();
    } else if (std::exchange(table_, Table::kNone) == Table::kNone) {
      open_.pop_back();
    }
    return true;
  }

  Json& rest_;
  bool only_vocabulary_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;

  Table table_ = Table::kNone;
  bool in_pair_ = false;
  int pair_size_ = 0;
  StringList pieces_;
  std::vector<TokenId> ids_;
  std::vector<double> scores_;
  StringList halves_;
};

JsonTables read_tables(const std::filesystem::path& path, Json& rest, bool only_vocabulary) {
  const std::string text = read_text_file(path);
  return naming_file(path, [&] {
    TableReader reader(rest, only_vocabulary);
    if (!Json::sax_parse(text, &reader)) {
      parse_json(text, "it");  // Throws, with the line and the cause.
      fail("it is not valid JSON");
    }
    return reader.take();
  });
}

}  // namespace

JsonTables read_tokenizer_tables(const std::filesystem::path& path, Json& rest) {
  return read_tables(path, rest, false);
}

Vocabulary read_vocabulary_json(const std::filesystem::path& path) {
  Json rest;
  return read_tables(path, rest, true).vocabulary;
}

}  // namespace outrider::tokenization
