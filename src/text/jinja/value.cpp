#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "text/jinja/error.h"
#include "text/jinja/strings.h"

namespace outrider::jinja {
namespace {

// About what a value costs beside its contents: its header, reference count and place in a list.
constexpr std::size_t kOverheadBytes = 160;

struct StringStorage {
  explicit StringStorage(std::string contents) : text(std::move(contents)), length(count_characters(text)) {
    lease.grow(kOverheadBytes + text.size());
  }

  Budget::Lease lease;
  std::string text;
  std::size_t length;
};

int depth_around(int inner) {
  if (inner >= kMaxValueDepth) raise("a value is nested more than {} levels deep", kMaxValueDepth);
  return inner + 1;
}

struct SequenceStorage {
  explicit SequenceStorage(Items contents) : items(std::move(contents)) {
    lease.grow(kOverheadBytes + items.size() * sizeof(Value));
    for (const Value& item : items) depth = std::max(depth, depth_around(item.depth()));
  }

  Budget::Lease lease;
  Items items;
  int depth = 1;
};

template <typename T>
const T& stored(const std::shared_ptr<void>& storage) {
  return *static_cast<const T*>(storage.get());
}

bool equal_sequences(const Value& left, const Value& right) {
  const bool same_kind = left.sequence_kind() == right.sequence_kind() || (left.is_tuple() && right.is_tuple());
  return same_kind && std::ranges::equal(left.items(), right.items(), equal);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

// Out of line, because inlining reference counts at every use doubles the time to compile for no gain in speed.
Value::Value(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

// Through a copy, because `other` may be an item of this value.
Value& Value::operator=(const Value& other) { return *this = Value(other); }

Value::Value(std::string text) : storage_(std::make_shared<StringStorage>(std::move(text))), type_(Type::kString) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(Dict dict) : storage_(std::make_shared<Dict>(std::move(dict))), type_(Type::kDict) {}
Value::Value(std::shared_ptr<Object> object) : storage_(std::move(object)), type_(Type::kObject) {}

Value Value::undefined(std::string reason) {
  Value value(std::move(reason));
  value.type_ = Type::kUndefined;
  return value;
}

Value Value::sequence(Sequence kind, Items items) {
  Value value;
  value.storage_ = std::make_shared<SequenceStorage>(std::move(items));
  value.type_ = Type::kSequence;
  value.kind_ = kind;
  return value;
}

Value Value::markup(std::string text) {
  Value value(std::move(text));
  value.is_markup_ = true;
  return value;
}

void Value::require_defined() const {
  if (is_undefined()) raise("{}", stored<StringStorage>(storage_).text);
}

void Value::raise_expected(std::string_view wanted) const {
  require_defined();
  raise("expected {}, got {}", wanted, type_name());
}

Int Value::integer() const {
  if (!is_integral()) raise_expected("an integer");
  return number_.integer;
}

std::int64_t Value::index() const {
  constexpr Int kFar = Int{1} << 60;
  return static_cast<std::int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::number() const {
  if (!is_number()) raise_expected("a number");
  return is_integral() ? static_cast<double>(number_.integer) : number_.real;
}

const std::string& Value::string() const {
  if (!is_string()) raise_expected("a string");
  return stored<StringStorage>(storage_).text;
}

const Items& Value::items() const {
  if (!is_sequence()) raise_expected("a list");
  return stored<SequenceStorage>(storage_).items;
}

const Dict& Value::dict() const {
  if (!is_dict()) raise_expected("a dict");
  return stored<Dict>(storage_);
}

Object* Value::object() const { return type_ == Type::kObject ? static_cast<Object*>(storage_.get()) : nullptr; }

bool Value::truthy() const {
  if (is_integral()) return number_.integer != 0;
  if (is_number()) return number_.real != 0;
  return type_ == Type::kObject || (!is_none() && length() > 0);
}

std::size_t Value::length() const {
  if (is_undefined()) return 0;
  if (is_string()) return stored<StringStorage>(storage_).length;
  if (is_sequence()) return items().size();
  if (is_dict()) return dict().size();
  raise("a value of type {} has no length", type_name());
}

std::string_view Value::type_name() const {
  constexpr std::array kTypes = {"Undefined", "NoneType", "bool", "int", "float", "str", "", "dict"};
  constexpr std::array kSequences = {"list", "tuple", "tuple", "dict_keys", "dict_values", "dict_items"};
  if (type_ == Type::kObject) return object()->type_name();
  return is_sequence() ? kSequences[static_cast<int>(kind_)] : kTypes[static_cast<int>(type_)];
}

int Value::depth() const {
  if (is_sequence()) return stored<SequenceStorage>(storage_).depth;
  if (is_dict()) return dict().depth();
  return type_ == Type::kObject ? object()->depth() : 0;
}

bool equal(const Value& left, const Value& right) {
  Budget::spend();
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.type() != right.type()) return false;
  if (left.is_undefined() || left.shares_storage_with(right)) return true;
  if (left.is_string()) {
    if (left.length() == right.length()) Budget::spend_on_bytes(left.string().size());
    return left.length() == right.length() && left.string() == right.string();
  }
  if (left.is_sequence()) return equal_sequences(left, right);
  return left.is_dict() && equal_dicts(left.dict(), right.dict());
}

void Dict::set(const Value& key, Value value) {
  depth_ = std::max(depth_, depth_around(std::max(key.depth(), value.depth())));
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
    return;
  }
  lease_.grow(kOverheadBytes);
  if (key.is_string() && size() >= kMaxUnindexed) places_.emplace(key.string(), size());
  entries_.emplace_back(key, std::move(value));
}

void Dict::update(const Dict& other) {
  for (const auto& [key, value] : other) set(key, value);
}

const Value* Dict::find(const Value& key) const {
  if (key.is_string()) return find_name(key.string());
  if (key.is_list() || key.is_dict()) raise("a {} cannot be a key", key.type_name());
  const auto entry = std::find_if(begin(), end(), [&](const Entry& other) { return equal(other.first, key); });
  return entry == end() ? nullptr : &entry->second;
}

const Value* Dict::find_name(std::string_view key) const {
  Budget::spend(1 + key.size() / 16);
  for (std::size_t i = 0; i < std::min(size(), kMaxUnindexed); ++i) {
    if (entries_[i].first.is_string() && entries_[i].first.string() == key) return &entries_[i].second;
  }
  const auto place = places_.find(key);
  return place == places_.end() ? nullptr : &entries_[place->second].second;
}

Object::Object(std::string_view type_name, int held_depth) : type_name_(type_name), depth_(depth_around(held_depth)) {
  lease_.grow(kOverheadBytes);
}

std::optional<Value> Object::attribute(std::string_view /*name*/) { return std::nullopt; }

Value Object::call(const Arguments& /*arguments*/) { raise("a {} cannot be called", type_name_); }

}  // namespace outrider::jinja
