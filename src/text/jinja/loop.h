#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "text/jinja/value.h"

namespace outrider::jinja {

// The `loop` variable. As in Jinja, an item meets the loop's condition only when it is needed, so the condition sees
// what earlier turns did to a namespace.
class Loop : public Object, public std::enable_shared_from_this<Loop> {
 public:
  // What the loop needs from the renderer. Either may be empty.
  struct Hooks {
    std::function<bool(const Value& item)> accepts;
    std::function<Value(const Value& iterable)> recurse;
  };

  Loop(const Value& sequence, int level, Hooks hooks);

  // Starts the next turn.
  std::optional<Value> advance();
  // Lets go of the renderer's state, which a `loop` kept in a namespace would outlive.
  void finish();

  std::optional<Value> attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  static Value cycle(const Value& self, const Arguments& arguments);
  static Value changed(const Value& self, const Arguments& arguments);

  bool look_ahead();
  bool has_next() { return !upcoming_.empty() || look_ahead(); }
  std::size_t remaining();

  Value sequence_;
  int level_;
  Hooks hooks_;
  Budget::Lease lease_;
  std::size_t examined_ = 0;
  std::size_t turns_ = 0;
  std::deque<std::size_t> upcoming_;  // Places in sequence_, like the next two.
  std::size_t current_ = 0;
  std::size_t previous_ = 0;
  Value last_changed_;
  bool finished_ = false;
};

}  // namespace outrider::jinja
