#include <array>
#include <ctime>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

// The same as in Jinja's sandbox.
constexpr std::size_t kMaxRange = 100'000;

Value range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind({{"start"}, {"stop", Value()}, {"step", 1}});
  const std::int64_t stop = second.is_none() ? first.index() : second.index();
  const std::int64_t step = third.index();
  if (step == 0) raise("range()'s step cannot be zero");
  Items items;
  for (std::int64_t i = second.is_none() ? 0 : first.index(); step > 0 ? i < stop : i > stop; i += step) {
    if (items.size() == kMaxRange) raise("a range may hold at most {} numbers", kMaxRange);
    items.emplace_back(i);
  }
  return Value::list(std::move(items));
}

// Python's dict(...).
Dict make_dict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) raise("{}() takes at most one positional argument", arguments.callee);
  Dict dict;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.is_dict() ? Value::list(pairs_of(source.dict())) : iterate(source);
    for (const Value& item : pairs.items()) {
      const Value pair = iterate(item);
      if (pair.length() != 2) raise("{}() needs pairs, got {} values", arguments.callee, pair.length());
      dict.set(pair.items()[0], pair.items()[1]);
    }
  }
  dict.update(arguments.keywords);
  return dict;
}

class DictType : public Function {
 public:
  DictType() : Function(make_dict) {}

  std::optional<Value> attribute(std::string_view name) override {
    return name == "fromkeys" ? std::optional(make_object<Function>(from_keys)) : std::nullopt;
  }

 private:
  static Value from_keys(const Arguments& arguments) {
    const auto [source, value] = arguments.bind({{"iterable"}, {"value", Value()}});
    Dict dict;
    for (const Value keys = iterate(source); const Value& key : keys.items()) dict.set(key, value);
    return dict;
  }
};

class Cycler : public Object, public std::enable_shared_from_this<Cycler> {
 public:
  explicit Cycler(const Value& items) : Object("Cycler", items.depth()), items_(items) {}

  std::optional<Value> attribute(std::string_view name) override {
    if (name == "current") return items_.items()[position_];
    if (name == "items") return items_;
    if (name == "next") return bind_method(next, Value(shared_from_this()));
    if (name == "reset") return bind_method(reset, Value(shared_from_this()));
    return std::nullopt;
  }

 private:
  static Value next(const Value& self, const Arguments& /*arguments*/) {
    Cycler& cycler = *object_cast<Cycler>(self);
    return cycler.items_.items()[std::exchange(cycler.position_, (cycler.position_ + 1) % cycler.items_.length())];
  }

  static Value reset(const Value& self, const Arguments& /*arguments*/) {
    object_cast<Cycler>(self)->position_ = 0;
    return {};
  }

  Value items_;
  std::size_t position_ = 0;
};

Value cycler(const Arguments& arguments) {
  if (arguments.positional.empty()) raise("cycler() needs at least one item");
  return make_object<Cycler>(Value::tuple(arguments.positional));
}

Value joiner(const Arguments& arguments) {
  const Value separator = arguments.bind({{"sep", ", "}})[0];
  return make_object<Function>(
      [separator, used = false](const Arguments&) mutable { return std::exchange(used, true) ? separator : ""; },
      separator.depth());
}

Value raise_exception(const Arguments& arguments) { raise("{}", to_text(arguments.only("message"))); }

// Python's own directives: microseconds, and the zone, which its naive times lack.
std::string expand_python_directives(std::string_view format, long nanoseconds) {
  std::string expanded;
  for (std::size_t size = 0; !format.empty(); format.remove_prefix(size)) {
    const std::string_view piece = format.substr(0, format.front() == '%' ? 2 : 1);
    if (piece != "%z" && piece != "%Z")
      expanded += piece == "%f" ? fmt::format("{:06}", nanoseconds / 1000) : std::string(piece);
    size = piece.size();
  }
  return expanded;
}

Value strftime_now(const Arguments& arguments) {
  const Value format = arguments.only("format");
  std::array<char, 4096> text{};
  Budget::spend(format.length() + 64);
  std::timespec now{};
  std::timespec_get(&now, TIME_UTC);
  std::tm local{};
  localtime_r(&now.tv_sec, &local);
  // The leading space tells an empty result from one that does not fit.
  const std::string pattern = " " + expand_python_directives(format.string(), now.tv_nsec);
  if (std::strftime(text.data(), text.size(), pattern.c_str(), &local) == 0) {
    raise("strftime_now() writes at most {} bytes", text.size() - 2);
  }
  return &text[1];
}

}  // namespace

Dict make_globals(std::deque<Dict>& namespaces) {
  Dict globals;
  globals.set("cycler", make_object<Function>(cycler));
  globals.set("dict", make_object<DictType>());
  globals.set("joiner", make_object<Function>(joiner));
  globals.set("namespace", make_object<Function>([&namespaces](const Arguments& arguments) {
                Budget::spend(sizeof(Dict) / 2);  // Even an empty one stays until the render ends.
                return make_object<Namespace>(namespaces.emplace_back(make_dict(arguments)));
              }));
  globals.set("raise_exception", make_object<Function>(raise_exception));
  globals.set("range", make_object<Function>(range));
  globals.set("strftime_now", make_object<Function>(strftime_now));
  return globals;
}

}  // namespace outrider::jinja
