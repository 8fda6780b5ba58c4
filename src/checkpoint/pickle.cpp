#include "checkpoint/pickle.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;

// Bounds on what a file can make us hold. A tensor takes about 40 steps and 200 bytes.
constexpr std::int64_t kMaxSteps = 4'000'000;
constexpr std::uint64_t kMaxBytes = 64 << 20;
constexpr std::size_t kMaxNameBytes = 256;
constexpr std::uint64_t kBufferBytes = 64 << 10;

// Named as in Python's pickletools.
enum class Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// Buffered, because a pickle's length is known only when its end is reached.
class ByteStream {
 public:
  ByteStream(const InputFile& file, std::uint64_t offset) : file_(file), start_(offset), position_(offset) {}

  std::uint64_t position() const { return position_; }

  // Valid until the next call.
  std::string_view bytes(std::uint64_t count) {
    if (count > unread_.size()) {
      file_.require(position_, count);
      if (position_ - start_ + count > kMaxBytes) file_.damaged("its pickle is too large for a list of tensors");
      buffer_ = file_.read_text(position_, std::min(std::max(count, kBufferBytes), file_.size() - position_));
      unread_ = buffer_;
    }
    const std::string_view taken = unread_.substr(0, count);
    unread_.remove_prefix(count);
    position_ += count;
    return taken;
  }

  template <typename Integer>
  Integer number() {
    Integer value;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  template <typename Length>
  std::string_view counted_bytes() {
    return bytes(number<Length>());
  }

  std::string line() {
    std::string text;
    for (char next = number<char>(); next != '\n'; next = number<char>()) text += next;
    return text;
  }

 private:
  const InputFile& file_;
  const std::uint64_t start_;
  std::uint64_t position_;
  std::string buffer_;
  std::string_view unread_;
};

// From little-endian two's complement of any length.
PickleValue long_integer(std::string_view bytes) {
  if (bytes.size() > sizeof(std::int64_t)) return {};
  std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return {Kind::kInteger, value};
}

std::string printable(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return name;
}

}  // namespace

// The pickle format's stack machine, with calls left undone.
class Pickle::Reader {
 public:
  Reader(Pickle& pickle, const InputFile& file, std::uint64_t offset, GlobalFilter is_allowed)
      : pickle_(pickle), file_(file), stream_(file, offset), is_allowed_(is_allowed) {}

  void run() {
    for (std::int64_t steps = 0; steps < kMaxSteps; ++steps) {
      const auto opcode = static_cast<Opcode>(stream_.number<std::uint8_t>());
      if (opcode == Opcode::kStop) {
        pickle_.root_ = &pop();
        pickle_.end_ = stream_.position();
        return;
      }
      step(opcode);
    }
    file_.damaged("its pickle is too large for a list of tensors");
  }

 private:
  using Values = std::vector<const PickleValue*>;

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::kProto:           return skip(1);
      case Opcode::kFrame:           return skip(8);
      case Opcode::kMark:            return marks_.push_back(stack_.size());
      case Opcode::kNone:            return push({});
      case Opcode::kBinFloat:        return push_other(sizeof(double));
      case Opcode::kShortBinBytes:   return push_other(stream_.number<std::uint8_t>());
      case Opcode::kBinBytes:        return push_other(stream_.number<std::uint32_t>());
      case Opcode::kNewFalse:        return push({Kind::kInteger, 0});
      case Opcode::kNewTrue:         return push({Kind::kInteger, 1});
      case Opcode::kBinInt1:         return push({Kind::kInteger, stream_.number<std::uint8_t>()});
      case Opcode::kBinInt2:         return push({Kind::kInteger, stream_.number<std::uint16_t>()});
      case Opcode::kBinInt:          return push({Kind::kInteger, stream_.number<std::int32_t>()});
      case Opcode::kLong1:           return push(long_integer(stream_.counted_bytes<std::uint8_t>()));
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: return push_text(Kind::kText, stream_.counted_bytes<std::uint8_t>());
      case Opcode::kBinString:
      case Opcode::kBinUnicode:      return push_text(Kind::kText, stream_.counted_bytes<std::uint32_t>());
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple:      return push_sequence({});
      case Opcode::kTuple1:          return push_sequence(pop_last(1));
      case Opcode::kTuple2:          return push_sequence(pop_last(2));
      case Opcode::kTuple3:          return push_sequence(pop_last(3));
      case Opcode::kTuple:           return push_sequence(pop_to_mark());
      case Opcode::kAppend:          return append(pop_last(1));
      case Opcode::kAppends:         return append(pop_to_mark());
      case Opcode::kEmptyDict:       return push({Kind::kDictionary});
      case Opcode::kSetItem:         return assign(pop_last(2));
      case Opcode::kSetItems:        return assign(pop_to_mark());
      case Opcode::kBinPut:          return remember(stream_.number<std::uint8_t>());
      case Opcode::kLongBinPut:      return remember(stream_.number<std::uint32_t>());
      case Opcode::kMemoize:         return remember(memo_.size());
      case Opcode::kBinGet:          return recall(stream_.number<std::uint8_t>());
      case Opcode::kLongBinGet:      return recall(stream_.number<std::uint32_t>());
      case Opcode::kGlobal:          return read_global();
      case Opcode::kStackGlobal:     return pop_global();
      case Opcode::kNewObj:
      case Opcode::kReduce:          return record_call();
      case Opcode::kBuild:           return drop_attributes();
      case Opcode::kBinPersId:       return push_with_arguments(Kind::kPersistent, {}, pop());
      default:                       malformed(fmt::format("unexpected opcode {:#04x}", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  [[noreturn]] void malformed(std::string_view cause) const {
    file_.damaged(fmt::format("its pickle is malformed at byte {} ({})", stream_.position(), cause));
  }

  void skip(std::uint64_t count) { stream_.bytes(count); }

  void push(PickleValue value) { stack_.push_back(&pickle_.values_.emplace_back(std::move(value))); }

  void push_other(std::uint64_t bytes) {
    skip(bytes);
    push({});
  }

  void push_text(Kind kind, std::string_view text) { push({kind, 0, pickle_.texts_.emplace_back(text)}); }

  void push_sequence(Values items) { push({Kind::kSequence, 0, {}, std::move(items)}); }

  void push_with_arguments(Kind kind, std::string_view callee, const PickleValue& arguments) {
    constexpr std::size_t kMaxArguments = 8;  // They are copied, and a pickle can repeat one long tuple cheaply.
    if (arguments.kind != Kind::kSequence || arguments.items.size() > kMaxArguments) malformed("bad arguments");
    push({kind, 0, callee, arguments.items});
  }

  PickleValue& top() {
    if (stack_.empty()) malformed("empty stack");
    return *stack_.back();
  }

  PickleValue& pop() {
    PickleValue& value = top();
    stack_.pop_back();
    return value;
  }

  Values pop_last(std::size_t count) {
    if (count > stack_.size()) malformed("empty stack");
    Values values(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  Values pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) malformed("missing mark");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }

  void append(const Values& items) {
    PickleValue& list = top();
    if (list.kind != Kind::kSequence) malformed("not a list");
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void assign(const Values& pairs) {
    PickleValue& target = top();
    if ((target.kind != Kind::kDictionary && target.kind != Kind::kCall) || pairs.size() % 2 != 0) {
      malformed("not a dictionary");
    }
    for (std::size_t i = 0; i < pairs.size(); i += 2) target.entries.emplace_back(pairs[i], pairs[i + 1]);
  }

  void remember(std::size_t slot) { memo_[slot] = &top(); }

  void recall(std::size_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) malformed("unknown memo");
    stack_.push_back(found->second);
  }

  void push_global(std::string_view module, std::string_view name) {
    const std::string global = fmt::format("{}.{}", module.substr(0, kMaxNameBytes), name.substr(0, kMaxNameBytes));
    if (!is_allowed_(global)) {
      fail("{} names {}, which is not tensor data and is never run; save only the state_dict(), or use safetensors",
           file_.name(), printable(global));
    }
    push_text(Kind::kGlobal, global);
  }

  void read_global() {
    const std::string module = stream_.line();
    push_global(module, stream_.line());
  }

  void pop_global() {
    const Values parts = pop_last(2);
    push_global(parts[0]->text, parts[1]->text);
  }

  void record_call() {
    const Values parts = pop_last(2);
    if (parts[0]->kind != Kind::kGlobal) malformed("not callable");
    push_with_arguments(Kind::kCall, parts[0]->text, *parts[1]);
  }

  // Such as the module versions that PyTorch attaches to a state dictionary.
  void drop_attributes() { pop(); }

  Pickle& pickle_;
  const InputFile& file_;
  ByteStream stream_;
  GlobalFilter is_allowed_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::size_t, PickleValue*> memo_;
};

Pickle::Pickle(const InputFile& file, std::uint64_t offset, GlobalFilter is_allowed) {
  Reader(*this, file, offset, is_allowed).run();
}

}  // namespace outrider
