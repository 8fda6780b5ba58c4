#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"

namespace outrider::jinja {

class Dict;
class Object;
class Value;
struct Arguments;

// Python's integers have no bound. These hold every integer that our JSON does, and overflow is an error.
using Int = __int128;
using Items = std::vector<Value>;

// Python types that hold a row of values and differ mostly in how they print.
enum class Sequence : std::uint8_t { kList, kTuple, kGroup, kKeys, kValues, kPairs };

// A Python value. Cheap to copy and, apart from Objects, immutable, so threads may share it.
class Value {
 public:
  enum class Type : std::uint8_t { kUndefined, kNone, kBool, kInt, kFloat, kString, kSequence, kDict, kObject };

  Value() = default;  // None.
  Value(bool value) : number_{.integer = value ? 1 : 0}, type_(Type::kBool) {}
  Value(Int value) : number_{.integer = value}, type_(Type::kInt) {}
  Value(int value) : Value(Int{value}) {}
  Value(std::int64_t value) : Value(Int{value}) {}
  Value(std::size_t value) : Value(Int{value}) {}
  Value(double value) : number_{.real = value}, type_(Type::kFloat) {}
  Value(std::string text);
  Value(std::string_view text);
  Value(const char* text);
  Value(Dict dict);
  explicit Value(std::shared_ptr<Object> object);

  // Prints as nothing and iterates as empty; most other uses fail with `reason`.
  static Value undefined(std::string reason);
  static Value sequence(Sequence kind, Items items);
  static Value list(Items items) { return sequence(Sequence::kList, std::move(items)); }
  static Value tuple(Items items) { return sequence(Sequence::kTuple, std::move(items)); }
  // The result of `safe` or `escape`: a string that escapes whatever is added to it.
  static Value markup(std::string text);

  Value(const Value&);
  Value(Value&&) noexcept = default;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  Type type() const { return type_; }
  bool is_undefined() const { return type_ == Type::kUndefined; }
  bool is_none() const { return type_ == Type::kNone; }
  bool is_integral() const { return type_ == Type::kBool || type_ == Type::kInt; }
  bool is_number() const { return is_integral() || type_ == Type::kFloat; }
  bool is_string() const { return type_ == Type::kString; }
  bool is_markup() const { return is_markup_; }
  bool is_sequence() const { return type_ == Type::kSequence; }
  bool is_list() const { return is_sequence() && kind_ == Sequence::kList; }
  bool is_tuple() const { return is_sequence() && (kind_ == Sequence::kTuple || kind_ == Sequence::kGroup); }
  bool is_dict() const { return type_ == Type::kDict; }
  Sequence sequence_kind() const { return kind_; }

  // These throw for a value of another type.
  Int integer() const;
  std::int64_t index() const;  // An integer, clamped far beyond any real size.
  double number() const;
  const std::string& string() const;
  const Items& items() const;
  const Dict& dict() const;

  // Null for a value of another type.
  Object* object() const;

  bool truthy() const;
  std::size_t length() const;
  std::string_view type_name() const;
  // Containers within containers. Bounded, so that walking or destroying a value cannot overflow the stack.
  int depth() const;
  bool shares_storage_with(const Value& other) const { return storage_ == other.storage_; }
  void require_defined() const;

 private:
  [[noreturn]] void raise_expected(std::string_view wanted) const;

  union {
    Int integer;
    double real;
  } number_{};
  std::shared_ptr<void> storage_;
  Type type_ = Type::kNone;
  Sequence kind_ = Sequence::kList;
  bool is_markup_ = false;
};

// Python's ==.
bool equal(const Value& left, const Value& right);

// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  void set(const Value& key, Value value);
  void update(const Dict& other);
  // Null when the key is absent.
  const Value* find(const Value& key) const;
  const Value* find_name(std::string_view key) const;

  std::size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  int depth() const { return depth_; }

 private:
  static constexpr std::size_t kMaxUnindexed = 16;

  Budget::Lease lease_;
  std::vector<Entry> entries_;
  std::map<std::string_view, std::size_t> places_;  // Of the string keys after the first kMaxUnindexed entries.
  int depth_ = 1;
};

// A value with behaviour: a function, macro, loop, generator or namespace.
class Object {
 public:
  // `held_depth` is the depth of the deepest value that the object keeps alive.
  explicit Object(std::string_view type_name, int held_depth = 0);
  virtual ~Object() = default;

  std::string_view type_name() const { return type_name_; }
  int depth() const { return depth_; }

  virtual std::optional<Value> attribute(std::string_view name);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);

 private:
  Budget::Lease lease_;
  std::string_view type_name_;
  int depth_;
};

template <typename T, typename... Args>
Value make_object(Args&&... args) {
  return Value(std::shared_ptr<Object>(std::make_shared<T>(std::forward<Args>(args)...)));
}

template <typename T>
T* object_cast(const Value& value) {
  return dynamic_cast<T*>(value.object());
}

}  // namespace outrider::jinja
