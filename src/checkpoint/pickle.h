#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/input_file.h"

namespace outrider {

// One object of a Python pickle. A call is recorded, never made.
struct PickleValue {
  enum class Kind : std::uint8_t {
    kOther,    // None, a float, bytes or a huge integer.
    kInteger,  // Booleans too.
    kText,
    kSequence,    // A tuple or list of `items`.
    kDictionary,  // Of `entries`.
    kGlobal,      // `text` is "module.name".
    kCall,        // Of the global `text` with `items`. `entries` were assigned to its result.
    kPersistent,  // A reference to data outside the pickle, identified by `items`.
  };

  Kind kind = Kind::kOther;
  std::int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  std::vector<std::pair<const PickleValue*, const PickleValue*>> entries;
};

// A pickle of protocol 2 to 5, read as data. It owns its values, which may refer to each other in cycles.
class Pickle {
 public:
  using GlobalFilter = bool (*)(std::string_view name);

  // Reads from `offset` of the file. Throws Error if the pickle is malformed or names a global that is not allowed.
  Pickle(const InputFile& file, std::uint64_t offset, GlobalFilter is_allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  const std::deque<PickleValue>& values() const { return values_; }
  // The file offset just past the pickle.
  std::uint64_t end() const { return end_; }

 private:
  class Reader;

  std::deque<PickleValue> values_;
  std::deque<std::string> texts_;
  const PickleValue* root_ = nullptr;
  std::uint64_t end_ = 0;
};

}  // namespace outrider
