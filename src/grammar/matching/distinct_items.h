#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automata/recognizer.h"
#include "grammar/matching/token_index.h"

namespace outrider::grammar {

// No grammar can say that a list's items, or an object's keys, differ. So this reads the reply's JSON from each place
// that the network marks, remembers what has been written, and takes from a mask the tokens that could only repeat it.
class DistinctItems {
 public:
  using State = Recognizer::State;

  struct Container {
    std::size_t start;  // In `text_`, as is the next.
    std::size_t item;
    bool is_distinct;
    bool awaits_item = true;  // For an object, a key.
  };

  // All that reading changes, or the sizes of what it only adds to.
  struct Place {
    std::vector<Container> containers;
    bool is_in_string = false;
    std::string pending;  // An unfinished escape, number or word.
    std::size_t text_size = 0;
    std::size_t items = 0;
  };

  // Steps the recognizer too. Returns kDead if that refuses the text, or if it repeats an item.
  State read(Recognizer& recognizer, State state, std::string_view text);
  void filter(Recognizer& recognizer, State state, const TokenIndex& tokens, Mask& mask);

  Place place() const;
  void go_back_to(const Place& place);

 private:
  using Items = std::set<std::string, std::less<>>;

  bool read_byte(char byte, bool opens_distinct);
  bool read_in_string(char byte);
  bool end_value();
  bool may_repeat() const;
  bool can_go_on(Recognizer& recognizer, State state, int& steps_left);
  bool allows(Recognizer& recognizer, State state, std::string_view text);
  void filter_nodes(Recognizer& recognizer, State state, const TokenTrie& trie, int first, int end, Mask& mask);

  Place now_;
  std::string text_;                   // Spelled so that equal values are equal text.
  std::map<std::size_t, Items> seen_;  // By the start of their container.
  std::vector<std::pair<Items*, Items::iterator>> history_;
};

}  // namespace outrider::grammar
