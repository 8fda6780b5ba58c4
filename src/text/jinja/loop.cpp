#include "text/jinja/loop.h"

#include "text/jinja/error.h"
#include "text/jinja/objects.h"

namespace outrider::jinja {

Loop::Loop(const Value& sequence, int level, Hooks hooks)
    : Object("LoopContext", sequence.depth()), sequence_(sequence), level_(level), hooks_(std::move(hooks)) {
  constexpr std::size_t kEmptyDequeBytes = 576;
  lease_.grow(kEmptyDequeBytes + (hooks_.accepts ? sequence.length() * sizeof(std::size_t) : 0));
}

bool Loop::look_ahead() {
  while (!finished_ && examined_ < sequence_.length()) {
    const std::size_t place = examined_++;
    if (hooks_.accepts && !hooks_.accepts(sequence_.items()[place])) continue;
    upcoming_.push_back(place);
    return true;
  }
  return false;
}

std::size_t Loop::remaining() {
  while (hooks_.accepts && look_ahead()) Budget::spend();
  return upcoming_.size() + sequence_.length() - examined_;
}

std::optional<Value> Loop::advance() {
  Budget::spend();
  if (!has_next()) return std::nullopt;
  previous_ = std::exchange(current_, upcoming_.front());
  upcoming_.pop_front();
  ++turns_;
  return sequence_.items()[current_];
}

void Loop::finish() {
  finished_ = true;
  hooks_ = {};
  last_changed_ = {};
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (name == "index") return turns_;
  if (name == "index0") return turns_ - 1;
  if (name == "first") return turns_ == 1;
  if (name == "last") return !has_next();
  if (name == "length") return turns_ + remaining();
  if (name == "revindex") return remaining() + 1;
  if (name == "revindex0") return remaining();
  if (name == "depth") return level_ + 1;
  if (name == "depth0") return level_;
  if (name == "previtem")
    return turns_ > 1 ? sequence_.items()[previous_] : Value::undefined("there is no previous item");
  if (name == "nextitem")
    return has_next() ? sequence_.items()[upcoming_.front()] : Value::undefined("there is no next item");
  if (name == "cycle") return bind_method(cycle, Value(shared_from_this()));
  if (name == "changed") return bind_method(changed, Value(shared_from_this()));
  return std::nullopt;
}

Value Loop::call(const Arguments& arguments) {
  if (!hooks_.recurse) raise("only a running loop that is marked 'recursive' can be called");
  return hooks_.recurse(arguments.only("iterable"));
}

Value Loop::cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) raise("cycle() needs at least one item");
  return arguments.positional[(object_cast<Loop>(self)->turns_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Value& self, const Arguments& arguments) {
  Loop& loop = *object_cast<Loop>(self);
  if (loop.finished_) raise("the loop has ended");
  const Value now = Value::tuple(arguments.positional);
  return !equal(std::exchange(loop.last_changed_, now), now);
}

}  // namespace outrider::jinja
