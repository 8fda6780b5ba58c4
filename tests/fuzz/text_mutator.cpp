// Changes one part of an input. Changes of bytes seldom leave JSON valid, so a part that is JSON is mostly changed as a
// tree, with the dictionary's words and with members of earlier inputs.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <span>

#include "base/error.h"
#include "base/parse_json.h"
#include "fuzz/harness.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace outrider::fuzz {
namespace {

constexpr std::size_t kMostGrowth = 256;
constexpr std::size_t kRememberedMembers = 2048;
constexpr std::string_view kEdgeValues =
    R"([null, true, false, "", " ", "\u0000", "é😀", [], {}, [[]], [null], [""], [0],
  0, 1, 2, -1, -2, 0.5, -0.0, 1e-320, 1e39, -1e308, 255, 256, 65536, 2147483647, 2147483648, -2147483648, 4294967296,
  9223372036854775807, -9223372036854775808, 18446744073709551615])";

std::string mutate_bytes(std::string text) {
  const std::size_t size = text.size();
  text.resize(size + kMostGrowth);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

class Mutator {
 public:
  // Leaves out the words that are spelled with escapes.
  void read_dictionary(const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with('"') && line.find('\\') == std::string::npos)
        words_.push_back(line.substr(1, line.size() - 2));
    }
  }

  std::string mutate(std::string input, unsigned seed) {
    random_.seed(seed);
    const std::size_t place = below(input.size() + 1);
    const std::size_t begin = place == 0 ? 0 : input.rfind(kPartSeparator, place - 1) + 1;
    const std::size_t size = input.find(kPartSeparator, begin) - begin;
    return input.replace(begin, size, mutate_part(input.substr(begin, size)));
  }

 private:
  struct Node {
    std::string_view key;  // Of the nearest member that holds it.
    Json* value;
  };
  using Member = std::pair<std::string, Json>;

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <typename List>
  const typename List::value_type& any_of(const List& list) {
    return list[below(list.size())];
  }

  std::string mutate_part(const std::string& part) {
    if (!part.starts_with('{') || one_in(16)) return mutate_bytes(part);
    try {
      Json root = parse_json(part, "the input");
      std::vector<Node> nodes;
      list_nodes({"", &root}, nodes);
      remember(any_of(nodes));
      change(any_of(nodes));
      return root.dump(-1, ' ', false, Json::error_handler_t::replace);
    } catch (const Error&) {
      return mutate_bytes(part);
    }
  }

  static void list_nodes(Node node, std::vector<Node>& nodes) {
    nodes.push_back(node);
    if (node.value->is_object()) {
      for (auto& [key, value] : node.value->get_ref<Json::object_t&>()) list_nodes({key, &value}, nodes);
    } else if (node.value->is_array()) {
      for (Json& item : *node.value) list_nodes({node.key, &item}, nodes);
    }
  }

  void remember(Node node) {
    Member& slot = members_.size() < kRememberedMembers ? members_.emplace_back() : members_[below(members_.size())];
    slot = {std::string(node.key), *node.value};
  }

  // One that has been seen under this key, if there is any.
  Json value_for(std::string_view key) {
    if (one_in(2)) return one_in(4) ? Json(any_of(words_)) : any_of(edge_values_);
    const auto start = members_.begin() + static_cast<std::ptrdiff_t>(below(members_.size()));
    const auto found = std::find_if(start, members_.end(), [&](const Member& member) { return member.first == key; });
    return (found == members_.end() ? start : found)->second;
  }

  void change(Node node) {
    Json& value = *node.value;
    if (value.is_structured() && !value.empty() && one_in(4)) {
      value.erase(std::next(value.begin(), static_cast<std::ptrdiff_t>(below(value.size()))));
    } else if (value.is_object() && !one_in(8)) {
      const std::string key = one_in(2) ? any_of(words_) : any_of(members_).first;
      value[key] = value_for(key);
    } else if (value.is_array() && !one_in(4)) {
      const Json item = value.empty() || one_in(2) ? value_for(node.key) : any_of(value);
      value.insert(value.begin() + static_cast<std::ptrdiff_t>(below(value.size() + 1)), item);
    } else if (value.is_string() && one_in(2)) {
      value = mutate_bytes(value.get<std::string>());
    } else if (value.is_number_integer() && one_in(2)) {
      value = static_cast<std::int64_t>(value.get<std::uint64_t>() + below(17) - 8);
    } else {
      value = value_for(node.key);
    }
  }

  std::minstd_rand random_;
  const Json edge_values_ = parse_json(kEdgeValues, "the edge values");
  std::vector<std::string> words_{""};
  std::vector<Member> members_;
};

Mutator& mutator() {
  static Mutator instance;
  return instance;
}

}  // namespace
}  // namespace outrider::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  constexpr std::string_view kFlag = "-dict=";
  for (const std::string argument : std::span(*argv, *argc)) {
    if (argument.starts_with(kFlag)) outrider::fuzz::mutator().read_dictionary(argument.substr(kFlag.size()));
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size, unsigned seed) {
  const std::string changed = outrider::fuzz::mutator().mutate({data, size}, seed);
  return changed.empty() || changed.size() > max_size ? size : changed.copy(data, max_size);
}
// NOLINTEND(readability-identifier-naming)
