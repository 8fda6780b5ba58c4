#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/automata/network.h"
#include "grammar/schema_parts.h"

namespace outrider::grammar {

// Builds the rules for a string's characters, and for a number's, from all the keywords that bind it. Each goes to
// `texts` once. A keyword whose automaton cannot be built goes to `loose`.
class ScalarRules {
 public:
  ScalarRules(const JsonSchema& schema, std::vector<Network>& texts, std::set<std::string>& loose)
      : schema_(schema), texts_(texts), loose_(loose) {}

  // Whether the parts say anything about a string.
  bool restricts_string(const Parts& parts) const;

  // These return an index of `texts`, or nothing if no value fits.
  std::optional<int> string(const Parts& parts);
  std::optional<int> number(const Parts& parts, bool is_whole);

 private:
  std::string key_of(const Parts& parts, std::initializer_list<const char*> keywords) const;
  std::optional<int> remembered(const std::string& key, const std::function<std::optional<Network>()>& build);
  // Returns false, and leaves `dfa` as it was, if that takes too much.
  bool try_to_narrow(std::optional<Dfa>& dfa, const std::function<Dfa()>& build);
  void narrow(std::optional<Dfa>& dfa, const char* keyword, const std::function<Dfa()>& build);
  const Dfa& dfa_of_pattern(const std::string& pattern, Reading reading);
  std::optional<Network> build_string(const Parts& parts);
  Network alone(Network rules, const Json& keyword, const Parts& parts, bool has_lengths = false);
  std::optional<Network> build_number(const Parts& parts, bool is_whole);

  const JsonSchema& schema_;
  std::vector<Network>& texts_;
  std::set<std::string>& loose_;
  Effort effort_;
  std::map<std::string, std::optional<int>> known_;
  std::map<std::pair<std::string, Reading>, Dfa> patterns_;
};

}  // namespace outrider::grammar
