#include "text/reply/notations/literal_grammar.h"

#include <algorithm>
#include <bit>
#include <span>

#include "text/reply/call_grammar.h"

namespace outrider::reply {
namespace {

// A structural tag has no names for its parts, so it repeats them. Values are left free where that would grow too much.
constexpr std::size_t kMostCopies = 256;
constexpr std::size_t kStepsOfCopy = 16;
constexpr int kMostCountedItems = 64;

constexpr std::string_view kFreeLiteral = R"(
value ::= string | number | "true" | "false" | "null" | "True" | "False" | "None" | array | object
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
array ::= "[" (value ("," " "? value)*)? "]"
object ::= "{" (member ("," " "? member)*)? "}"
member ::= key ":" " "? value
)";

Json spaced(std::string_view punctuation) {
  return tag::sequence({tag::text(punctuation), tag::optional(tag::text(" "))});
}

struct Entry {
  Json grammar;
  bool is_required;
  bool repeats;

  Json after_comma() const {
    const Json more = tag::sequence({spaced(","), grammar});
    if (is_required) return more;
    return repeats ? tag::any_number_of(more) : tag::optional(more);
  }
};

// The first that is present has no comma. Halving keeps the copies of each to the logarithm of their number.
Json at_least_one_of(std::span<const Entry> entries) {
  const Entry& first = entries.front();
  if (entries.size() == 1) return first.repeats ? tag::sequence({first.grammar, first.after_comma()}) : first.grammar;
  const std::span<const Entry> left = entries.first(entries.size() / 2);
  const std::span<const Entry> right = entries.subspan(left.size());
  std::vector<Json> from_left = {at_least_one_of(left)};
  for (const Entry& entry : right) from_left.push_back(entry.after_comma());
  if (std::ranges::any_of(left, &Entry::is_required)) return tag::sequence(std::move(from_left));
  return tag::one_of({tag::sequence(std::move(from_left)), at_least_one_of(right)});
}

std::optional<int> count_in(const Json& node, std::string_view keyword) {
  const Json& count = keyword_of(node, keyword);
  if (!count.is_number() || count < 0 || count > kMostCountedItems) return {};
  return count.get<int>();
}

}  // namespace

Json LiteralGrammar::listed(const std::vector<Member>& members, const std::function<Json(const Member&)>& grammar_of) {
  if (members.empty()) return tag::text("");
  std::vector<Entry> entries;
  entries.reserve(members.size());
  for (const Member& member : members) entries.push_back({grammar_of(member), member.is_required, !member.name});
  const Json some = at_least_one_of(entries);
  return std::ranges::any_of(members, &Member::is_required) ? some : tag::optional(some);
}

Json LiteralGrammar::object_of(const Json& node) {
  std::vector<Member> members = members_of(schema_, node);
  arrange(members);
  const Json inside = listed(members, [&](const Member& member) {
    return tag::sequence(
        {key_of(member), spaced(":"), inner_value(*member.schema, 1 + std::bit_width(members.size()))});
  });
  return tag::sequence({tag::text("{"), inside, tag::text("}")});
}

Json LiteralGrammar::array_of(const Json& node) {
  const int least = count_in(node, "minItems").value_or(0);
  const std::optional<int> most = count_in(node, "maxItems");
  if (most == 0) return tag::text("[]");
  const Json item = node.contains("prefixItems") ? any_value(kEveryType) : inner_value(keyword_of(node, "items"), 2);
  Json items = item;
  if (most != 1) {
    const std::optional<int> most_others = most ? std::optional(std::max(*most, least) - 1) : std::nullopt;
    items =
        tag::sequence({item, tag::repeated(tag::sequence({spaced(","), item}), std::max(least - 1, 0), most_others)});
  }
  return tag::sequence({tag::text("["), least > 0 ? items : tag::optional(items), tag::text("]")});
}

Json LiteralGrammar::inner_value(const Json& node, std::size_t copies) {
  if (copies_ * copies > kMostCopies || !schema_.spend(copies_ * copies * kStepsOfCopy)) return any_value(kEveryType);
  copies_ *= copies;
  Json grammar = of(node);
  copies_ /= copies;
  return grammar;
}

void LiteralGrammar::add_containers(const Json& node, JsonTypes types, std::vector<Json>& options) {
  if ((types & (kArrayType | kObjectType)).none()) return;
  if (!open_.insert(&node).second) return options.push_back(any_value(types));
  if ((types & kArrayType).any()) options.push_back(array_of(node));
  if ((types & kObjectType).any()) options.push_back(object_of(node));
  open_.erase(&node);
}

Json LiteralGrammar::constant(const Json& value) {
  return value.is_structured() ? any_value(kEveryType) : ValueGrammar::constant(value);
}

Json LiteralGrammar::any_value(JsonTypes wanted) {
  const std::string root = wanted == kObjectType ? "object" : wanted == kArrayType ? "array" : "value";
  return {{"type", "grammar"}, {"grammar", ("root ::= " + root).append(kFreeLiteral).append(free_rules())}};
}

}  // namespace outrider::reply
