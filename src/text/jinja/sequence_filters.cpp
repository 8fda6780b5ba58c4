// The filters that take a list or anything else iterable.
#include <algorithm>
#include <cstdlib>
#include <list>
#include <numeric>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/numbers.h"
#include "text/jinja/objects.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

Items items_of(const Value& value) {
  const Value sequence = iterate(value);
  Budget::spend(sequence.length());
  return sequence.items();
}

// Follows an `attribute` argument, such as "function.name" or "calls.0", into an item. None selects the item itself.
class Path {
 public:
  explicit Path(const Value& attribute, Value fallback = {}) : fallback_(std::move(fallback)) {
    if (attribute.is_none()) return;
    keys_ = attribute.is_string() ? items_of(call_method(attribute, "split", {"."})) : Items{attribute};
    for (Value& key : keys_) {
      if (const auto index = key.is_string() ? parse_integer(key.string(), 10) : std::nullopt) key = *index;
    }
  }

  Value operator()(Value item) const {
    for (const Value& key : keys_) {
      Budget::spend();
      item = get_item(item, key);
      if (item.is_undefined() && !fallback_.is_none()) item = fallback_;
    }
    return item;
  }

 private:
  Items keys_;
  Value fallback_;
};

Value sort_key(const Value& value, const Value& case_sensitive) {
  return value.is_string() && !case_sensitive.truthy() ? Value(to_lower(value.string())) : value;
}

Items sort_keys(const Items& items, const Path& path, const Value& case_sensitive) {
  Items keys;
  for (const Value& item : items) keys.push_back(sort_key(path(item), case_sensitive));
  return keys;
}

// A linked list's sort only merges, so it stays within bounds even when NaNs make the order inconsistent.
Items sorted_by(const Items& items, const Items& keys, bool descending) {
  std::list<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  order.sort(
      [&](std::size_t a, std::size_t b) { return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  Items sorted;
  for (const std::size_t place : order) sorted.push_back(items[place]);
  return sorted;
}

Value sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  std::vector<Path> paths;
  for (const Value& one : attribute.is_string() ? items_of(call_method(attribute, "split", {","})) : Items{attribute}) {
    paths.emplace_back(one);
  }
  const Items items = items_of(value);
  Items keys;
  for (const Value& item : items) {
    Items key;
    for (const Path& path : paths) key.push_back(sort_key(path(item), case_sensitive));
    keys.push_back(Value::list(std::move(key)));
  }
  return Value::list(sorted_by(items, keys, reverse.truthy()));
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.string() != "key" && by.string() != "value") raise("dictsort() sorts by 'key' or 'value'");
  const Items pairs = pairs_of(value.dict());
  const Items keys = sort_keys(pairs, Path(by.string() == "key" ? 0 : 1), case_sensitive);
  return Value::list(sorted_by(pairs, keys, reverse.truthy()));
}

Value groupby(const Value& value, const Arguments& arguments) {
  const auto [attribute, fallback, case_sensitive] =
      arguments.bind({{"attribute"}, {"default", Value()}, {"case_sensitive", false}});
  const Path path(attribute, fallback);
  Items items = items_of(value);
  items = sorted_by(items, sort_keys(items, path, case_sensitive), /*descending=*/false);
  const Items keys = sort_keys(items, path, case_sensitive);
  Items groups;
  for (std::size_t next = 0; next < items.size();) {
    const std::size_t first = next;
    Items members = {items[next++]};
    while (next < items.size() && equal(keys[next], keys[first])) members.push_back(items[next++]);
    groups.push_back(Value::sequence(Sequence::kGroup, {path(items[first]), Value::list(std::move(members))}));
  }
  return Value::list(std::move(groups));
}

Value unique(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind({{"case_sensitive", false}, {"attribute", Value()}});
  const Path path(attribute);
  Dict seen;
  Items kept;
  for (const Value& item : items_of(value)) {
    seen.set(sort_key(path(item), case_sensitive), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return make_generator(std::move(kept));
}

Value no_item() { return Value::undefined("the sequence is empty"); }

template <bool kLargest>
Value extreme(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind({{"case_sensitive", false}, {"attribute", Value()}});
  const Items items = items_of(value);
  const Items keys = sort_keys(items, Path(attribute), case_sensitive);
  const auto best = kLargest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less);
  return items.empty() ? no_item() : items[best - keys.begin()];
}

Value sum(const Value& value, const Arguments& arguments) {
  auto [attribute, total] = arguments.bind({{"attribute", Value()}, {"start", 0}});
  const Path path(attribute);
  for (const Value& item : items_of(value)) total = add(total, path(item));
  return total;
}

Value join(const Value& value, const Arguments& arguments) {
  const auto [separator, attribute] = arguments.bind({{"d", ""}, {"attribute", Value()}});
  const Path path(attribute);
  TextBuilder out;
  bool is_first = true;
  for (const Value& item : items_of(value)) {
    if (!std::exchange(is_first, false)) print(out, separator);
    print(out, path(item));
  }
  return out.take();
}

// The call of the filter or test that argument `position` names, with the arguments after it.
Arguments forwarded(const Arguments& arguments, std::size_t position) {
  const auto name = arguments.positional.begin() + static_cast<std::ptrdiff_t>(position);
  Budget::spend(arguments.positional.size());
  Arguments call{.callee = name->string(), .positional = Items(name + 1, arguments.positional.end())};
  call.keywords.update(arguments.keywords);
  return call;
}

// Jinja's `map` and `select` take any false value, None included, as empty.
Items items_unless_false(const Value& value) { return value.truthy() ? items_of(value) : Items(); }

Value map(const Value& value, const Arguments& arguments) {
  Items items = items_unless_false(value);
  Budget::Lease lease;
  lease.grow((items.size() + arguments.positional.size()) * sizeof(Value));
  if (arguments.positional.empty()) {
    const auto [attribute, fallback] = arguments.bind({{"attribute"}, {"default", Value()}});
    std::ranges::transform(items, items.begin(), Path(attribute, fallback));
  } else {
    const Arguments call = forwarded(arguments, 0);
    for (Value& item : items) item = apply_filter(call.callee, item, call);
  }
  return make_generator(std::move(items));
}

template <bool kKeeps, bool kByAttribute>
Value select(const Value& value, const Arguments& arguments) {
  constexpr std::size_t kTestPosition = kByAttribute ? 1 : 0;
  if (kByAttribute && arguments.positional.empty()) raise("{}() needs an attribute's name", arguments.callee);
  const Path path(kByAttribute ? arguments.positional[0] : Value());
  const bool has_test = arguments.positional.size() > kTestPosition;
  const Arguments call = has_test ? forwarded(arguments, kTestPosition) : Arguments();
  Items kept;
  for (const Value& item : items_unless_false(value)) {
    const bool passes = has_test ? apply_test(call.callee, path(item), call) : path(item).truthy();
    if (passes == kKeeps) kept.push_back(item);
  }
  return make_generator(std::move(kept));
}

std::size_t positive_count(const Value& count, const Arguments& arguments) {
  if (count.index() <= 0) raise("{}() needs a positive count", arguments.callee);
  return count.index();
}

Value batch(const Value& value, const Arguments& arguments) {
  const auto [count, fill] = arguments.bind({{"linecount"}, {"fill_with", Value()}});
  const std::size_t size = positive_count(count, arguments);
  Items items = items_of(value);
  if (!fill.is_none() && items.size() % size != 0) {
    Budget::check_room(size, sizeof(Value));
    items.resize((items.size() / size + 1) * size, fill);
  }
  const Value list = Value::list(std::move(items));
  Items rows;
  for (std::size_t first = 0; first < list.length(); first += size)
    rows.push_back(get_slice(list, first, first + size, {}));
  return make_generator(std::move(rows));
}

Value to_list(const Value& value) { return value.is_list() ? value : Value::list(items_of(value)); }

Value slice(const Value& value, const Arguments& arguments) {
  const auto [count, fill] = arguments.bind({{"slices"}, {"fill_with", Value()}});
  const std::size_t slices = positive_count(count, arguments);
  const Value list = to_list(value);
  Items columns;
  for (std::size_t first = 0; columns.size() < slices;) {
    const bool is_long = columns.size() < list.length() % slices;
    const std::size_t end = first + list.length() / slices + (is_long ? 1 : 0);
    const Value column = get_slice(list, std::exchange(first, end), end, {});
    columns.push_back(is_long || fill.is_none() ? column : add(column, Value::list({fill})));
  }
  return make_generator(std::move(columns));
}

Value first(const Value& value) {
  if (auto* generator = object_cast<Generator>(value)) return generator->next().value_or(no_item());
  const Value sequence = value.is_string() ? value : iterate(value);
  if (!sequence.truthy()) return no_item();
  return sequence.is_string() ? get_item(sequence, 0) : sequence.items().front();
}

Value last(const Value& value) {
  if (value.length() == 0) return no_item();
  return value.is_string() ? get_item(value, -1) : iterate(value).items().back();
}

Value random_item(const Value& value) {
  return value.length() == 0 ? no_item() : get_item(value, static_cast<std::size_t>(::random()) % value.length());
}

Value reverse(const Value& value) {
  if (value.is_string()) return get_slice(value, {}, {}, -1);
  const Value reversed = get_slice(to_list(value), {}, {}, -1);
  return object_cast<Generator>(value) != nullptr ? reversed : make_object<Generator>(reversed);
}

Value pairs(const Value& value) { return make_generator(value.is_undefined() ? Items() : pairs_of(value.dict())); }

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable kTable = {
      {"batch", batch},
      {"count", without_arguments<&Value::length>},
      {"dictsort", dictsort},
      {"first", without_arguments<first>},
      {"groupby", groupby},
      {"items", without_arguments<pairs>},
      {"join", join},
      {"last", without_arguments<last>},
      {"length", without_arguments<&Value::length>},
      {"list", without_arguments<to_list>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"random", without_arguments<random_item>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", without_arguments<reverse>},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"slice", slice},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kTable;
}

}  // namespace outrider::jinja
