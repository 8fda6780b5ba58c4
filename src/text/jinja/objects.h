#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

namespace outrider::jinja {

class Function : public Object {
 public:
  using Body = std::function<Value(const Arguments&)>;

  explicit Function(Body body, int held_depth = 0) : Object("function", held_depth), body_(std::move(body)) {}

  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  Body body_;
};

inline Value bind_method(Builtin method, const Value& self) {
  return make_object<Function>([=](const Arguments& arguments) { return method(self, arguments); }, self.depth());
}

// What `map`, `select` and their kin return. Templates can tell it from a list: it is true even when empty, has no
// length, and yields each item once.
class Generator : public Object {
 public:
  explicit Generator(const Value& list) : Object("generator", list.depth()), list_(list) {}

  std::optional<Value> next() {
    if (position_ == list_.length()) return std::nullopt;
    return list_.items()[position_++];
  }

 private:
  Value list_;
  std::size_t position_ = 0;
};

inline Value make_generator(Items items) { return make_object<Generator>(Value::list(std::move(items))); }

// The one container that a template can change, and so the one that could come to hold itself. The render owns its
// attributes, which leaves no cycle of reference counts.
class Namespace : public Object {
 public:
  explicit Namespace(Dict& attributes) : Object("Namespace"), attributes_(attributes) {}

  Dict& attributes() { return attributes_; }

  std::optional<Value> attribute(std::string_view name) override {
    const Value* value = attributes_.find_name(name);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }

 private:
  Dict& attributes_;
};

}  // namespace outrider::jinja
