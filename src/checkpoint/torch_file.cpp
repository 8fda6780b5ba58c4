#include "checkpoint/torch_file.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "checkpoint/pickle.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/zip_directory.h"

namespace outrider {
namespace {

using Kind = PickleValue::Kind;
using Arguments = std::span<const PickleValue* const>;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildTensorWithType = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kRebuildParameterWithAttributes = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kRebuildWithAttributes = "torch._tensor._rebuild_from_type_v2";

constexpr auto kStructureGlobals = std::to_array<std::string_view>(
    {kOrderedDict, kRebuildTensor, kRebuildTensorWithType, kRebuildParameter, kRebuildParameterWithAttributes,
     kRebuildWithAttributes, "torch.Tensor", "torch.Size"});

// Older types have a storage class each; newer ones pair untyped bytes with a dtype.
constexpr auto kTypeGlobals =
    std::to_array<std::pair<std::string_view, DType>>({{"torch.FloatStorage", DType::kFloat32},
                                                       {"torch.BFloat16Storage", DType::kBFloat16},
                                                       {"torch.HalfStorage", DType::kFloat16},
                                                       {"torch.DoubleStorage", DType::kFloat64},
                                                       {"torch.LongStorage", DType::kInt64},
                                                       {"torch.IntStorage", DType::kInt32},
                                                       {"torch.ShortStorage", DType::kInt16},
                                                       {"torch.CharStorage", DType::kInt8},
                                                       {"torch.ByteStorage", DType::kUInt8},
                                                       {"torch.BoolStorage", DType::kBool},
                                                       {"torch.storage.UntypedStorage", DType::kUInt8},
                                                       {"torch.float8_e4m3fn", DType::kFloat8E4M3},
                                                       {"torch.float8_e5m2", DType::kFloat8E5M2}});

const DType* find_type(std::string_view global) {
  for (const auto& [name, type] : kTypeGlobals) {
    if (name == global) return &type;
  }
  return nullptr;
}

bool is_tensor_data(std::string_view global) {
  return find_type(global) != nullptr || std::count(kStructureGlobals.begin(), kStructureGlobals.end(), global) > 0;
}

bool is_call(const PickleValue& value, std::string_view callee) {
  return value.kind == Kind::kCall && value.text == callee;
}

bool is_dictionary(const PickleValue& value) { return value.kind == Kind::kDictionary || is_call(value, kOrderedDict); }

// A training checkpoint keeps the weights beside the optimizer's state.
const PickleValue& find_state_dictionary(const PickleValue& root) {
  for (const std::string_view wrapper : {"state_dict", "model_state_dict", "model", "module"}) {
    for (const auto& [key, value] : root.entries) {
      if (key->text == wrapper && is_dictionary(*value)) return *value;
    }
  }
  return root;
}

// Typed access to the parts of a pickle.
class Fields {
 public:
  Fields(const InputFile& file, Arguments values) : file_(file), values_(values) {}

  const PickleValue& at(std::size_t index, Kind kind) const {
    if (index >= values_.size() || values_[index]->kind != kind) malformed();
    return *values_[index];
  }

  std::int64_t integer(std::size_t index) const { return at(index, Kind::kInteger).integer; }

  std::vector<std::int64_t> integers(std::size_t index) const {
    const Arguments items = at(index, Kind::kSequence).items;
    std::vector<std::int64_t> numbers;
    for (std::size_t i = 0; i < items.size(); ++i) numbers.push_back(Fields(file_, items).integer(i));
    return numbers;
  }

  DType type(std::size_t index) const {
    const DType* found = find_type(at(index, Kind::kGlobal).text);
    if (found == nullptr) malformed();
    return *found;
  }

 private:
  [[noreturn]] void malformed() const { file_.damaged("its pickle describes a tensor in an unknown way"); }

  const InputFile& file_;
  Arguments values_;
};

struct Storage {
  DType dtype;
  std::string_view key;
};

// From ("storage", class, key, device, length).
Storage read_storage(const InputFile& file, const PickleValue& reference) {
  const Fields fields(file, reference.items);
  // Before PyTorch 0.4 a sixth field could make the storage a view of another.
  if (reference.items.size() > 5) fields.at(5, Kind::kOther);
  return {fields.type(1), fields.at(2, Kind::kText).text};
}

StoredTensor read_tensor(const InputFile& file, std::string_view name, const PickleValue& value,
                         const RangeMap& storages) {
  const bool is_parameter = is_call(value, kRebuildParameter) || is_call(value, kRebuildParameterWithAttributes);
  const PickleValue& call = is_parameter ? Fields(file, value.items).at(0, Kind::kCall) : value;
  std::string_view callee = call.kind == Kind::kCall ? call.text : "";
  Arguments arguments = call.items;
  if (callee == kRebuildWithAttributes) {  // (function, class, arguments, attributes)
    callee = Fields(file, call.items).at(0, Kind::kGlobal).text;
    arguments = Fields(file, call.items).at(2, Kind::kSequence).items;
  }
  if (callee != kRebuildTensor && callee != kRebuildTensorWithType) {
    fail("{}: the entry {} is not a tensor; save only the state_dict(), or use safetensors", file.name(), name);
  }

  // (storage, first element, shape, strides, requires_grad, hooks, [dtype], [flags])
  const Fields fields(file, arguments);
  const bool has_type = callee == kRebuildTensorWithType;
  if (const std::size_t flags = has_type ? 7 : 6; arguments.size() > flags && !arguments[flags]->entries.empty()) {
    fail("{}: tensor {} is a negated or conjugated view; save its clone() instead", file.name(), name);
  }
  const Storage storage = read_storage(file, fields.at(0, Kind::kPersistent));
  const auto range = storages.find(storage.key);
  if (range == storages.end()) file.damaged(fmt::format("the data of tensor {} is missing", name));
  return {.name = std::string(name),
          .dtype = has_type ? fields.type(6) : storage.dtype,
          .shape = fields.integers(2),
          .strides = fields.integers(3),
          .storage_offset = range->second.offset,
          .storage_bytes = range->second.length,
          .first_element = fields.integer(1)};
}

TensorMap read_tensors(const std::shared_ptr<const InputFile>& file, const Pickle& pickle, const RangeMap& storages) {
  constexpr std::size_t kMaxNameBytes = 1024;
  if (!is_dictionary(pickle.root())) {
    fail("{} does not hold a dictionary of tensors; save a state_dict(), or use safetensors", file->name());
  }
  TensorMap tensors;
  for (const auto& [key, value] : find_state_dictionary(pickle.root()).entries) {
    if (key->kind != Kind::kText || key->text.size() > kMaxNameBytes) file->damaged("a tensor has no valid name");
    tensors[std::string(key->text)] = open_tensor(file, read_tensor(*file, key->text, *value, storages));
  }
  return tensors;
}

// One folder, of any name, with data.pkl and a member data/KEY for each storage.
TensorMap read_archive(const std::shared_ptr<const InputFile>& file) {
  RangeMap records;
  RangeMap storages;
  for (const auto& [path, range] : read_zip_directory(*file)) {
    constexpr std::string_view kData = "data/";
    const std::string name = path.substr(path.find('/') + 1);
    if (name.starts_with(kData)) {
      storages[name.substr(kData.size())] = range;
    } else {
      records[name] = range;
    }
  }
  if (!records.contains("data.pkl")) file->damaged("it is a zip archive without the data.pkl that torch.save writes");
  if (const ByteRange order = records["byteorder"]; order.length == 3 && file->read_text(order.offset, 3) == "big") {
    fail("{} was saved on a big-endian machine; convert it to safetensors", file->name());
  }
  return read_tensors(file, Pickle(*file, records["data.pkl"].offset, is_tensor_data), storages);
}

// Five pickles (a magic number, a version, facts about the host, the object, its storages' keys), and then each
// storage as a count of elements followed by the elements.
TensorMap read_legacy(const std::shared_ptr<const InputFile>& file) {
  constexpr std::string_view kMagicNumber = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  const Pickle magic(*file, 0, is_tensor_data);
  if (file->read_text(0, magic.end()).find(kMagicNumber) == std::string::npos) {
    fail("{} is a pickle that torch.save did not write; save it with torch.save, or use safetensors", file->name());
  }
  const Pickle version(*file, magic.end(), is_tensor_data);
  const Pickle host(*file, version.end(), is_tensor_data);
  const Pickle object(*file, host.end(), is_tensor_data);
  const Pickle keys(*file, object.end(), is_tensor_data);

  std::map<std::string_view, std::size_t> widths;
  for (const PickleValue& value : object.values()) {
    if (value.kind != Kind::kPersistent) continue;
    const Storage storage = read_storage(*file, value);
    widths.emplace(storage.key, size_of(storage.dtype));
  }

  RangeMap storages;
  std::uint64_t offset = keys.end();
  for (const PickleValue* key : keys.root().items) {
    std::uint64_t elements = 0;
    file->read(offset, std::as_writable_bytes(std::span(&elements, 1)));
    ByteRange range{offset + sizeof elements};
    const auto width = widths.find(key->text);
    if (width == widths.end() || __builtin_mul_overflow(elements, width->second, &range.length)) {
      file->damaged("its list of storages does not match its tensors");
    }
    file->require(range.offset, range.length);
    storages.emplace(key->text, range);
    offset = range.offset + range.length;
  }
  return read_tensors(file, object, storages);
}

}  // namespace

TensorMap read_torch_file(const std::shared_ptr<const InputFile>& file) {
  const std::string start = file->read_text(0, 2);
  if (start == "PK") return read_archive(file);
  if (start.front() == '\x80') return read_legacy(file);
  file->damaged("it does not begin as a file from torch.save does");
}

}  // namespace outrider
