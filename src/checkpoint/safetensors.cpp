#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/rounding.h"
#include "checkpoint/stored_tensor.h"

namespace outrider {
namespace {

static_assert(std::endian::native == std::endian::little, "weight files are read without swapping bytes");

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

constexpr std::array<std::pair<std::string_view, DType>, 13> kTypes{{{"F32", DType::kFloat32},
                                                                     {"BF16", DType::kBFloat16},
                                                                     {"F16", DType::kFloat16},
                                                                     {"F64", DType::kFloat64},
                                                                     {"F8_E4M3", DType::kFloat8E4M3},
                                                                     {"F8_E5M2", DType::kFloat8E5M2},
                                                                     {"F8_E8M0", DType::kUInt8},  // Exponents.
                                                                     {"I64", DType::kInt64},
                                                                     {"I32", DType::kInt32},
                                                                     {"I16", DType::kInt16},
                                                                     {"I8", DType::kInt8},
                                                                     {"U8", DType::kUInt8},
                                                                     {"BOOL", DType::kBool}}};

DType read_type(const InputFile& file, const std::string& name, const Json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) file.damaged(fmt::format("tensor {} has no valid dtype", name));
  const auto& spelling = field->get_ref<const std::string&>();
  for (const auto& [known, type] : kTypes) {
    if (known == spelling) return type;
  }
  fail("{}: tensor {} has the unsupported type {}; use a bfloat16, float16 or float32 checkpoint", file.name(), name,
       spelling);
}

std::vector<std::int64_t> read_sizes(const InputFile& file, const std::string& name, const Json& entry,
                                     const char* key) {
  const auto is_size = [](const Json& value) { return value.is_number_unsigned() && value.get<std::int64_t>() >= 0; };
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() || !std::all_of(field->begin(), field->end(), is_size)) {
    file.damaged(fmt::format("tensor {} has no valid {}", name, key));
  }
  return field->get<std::vector<std::int64_t>>();
}

StoredTensor read_entry(const InputFile& file, const std::string& name, const Json& entry, std::uint64_t data_start) {
  StoredTensor stored{name, read_type(file, name, entry), read_sizes(file, name, entry, "shape")};
  const std::vector<std::int64_t> range = read_sizes(file, name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) file.damaged(fmt::format("tensor {} has no valid data_offsets", name));
  stored.storage_offset = data_start + range[0];
  stored.storage_bytes = range[1] - range[0];
  return stored;
}

Json parse_header(const InputFile& file, const std::string& text) {
  try {
    return parse_json(text, "its header");
  } catch (const Error& error) {
    file.damaged(error.what());
  }
}

}  // namespace

TensorMap read_safetensors(const std::shared_ptr<const InputFile>& file) {
  std::uint64_t header_bytes = 0;
  file->read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > kMaxHeaderBytes) file->damaged("it does not begin as a safetensors file does");
  const Json header = parse_header(*file, file->read_text(sizeof header_bytes, header_bytes));
  if (!header.is_object()) file->damaged("its header is not a JSON object");

  const std::uint64_t data_start = sizeof header_bytes + header_bytes;
  std::vector<StoredTensor> entries;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") entries.push_back(read_entry(*file, name, entry, data_start));
  }
  std::sort(entries.begin(), entries.end(), [](const StoredTensor& left, const StoredTensor& right) {
    return std::pair(left.storage_offset, left.storage_bytes) < std::pair(right.storage_offset, right.storage_bytes);
  });

  TensorMap tensors;
  std::uint64_t previous_end = data_start;
  for (const StoredTensor& stored : entries) {
    HostTensor tensor = open_tensor(file, stored);
    if (tensor.bytes() != stored.storage_bytes) {
      file->damaged(fmt::format("tensor {} of shape {} needs {} bytes but is given {}", stored.name,
                                describe_shape(stored.shape), tensor.bytes(), stored.storage_bytes));
    }
    if (stored.storage_offset < previous_end) file->damaged(fmt::format("tensor {} overlaps another", stored.name));
    previous_end = stored.storage_offset + stored.storage_bytes;
    tensors.emplace(stored.name, std::move(tensor));
  }
  return tensors;
}

// The widest types go first, after a header that is padded with spaces, so that every tensor is aligned.
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, HostTensor>& tensors) {
  std::vector<std::pair<std::string, HostTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) { return size_of(entry.second.dtype); });
  nlohmann::json entries{{"__metadata__", {{"format", "pt"}}}};
  for (std::size_t end = 0; const auto& [name, tensor] : ordered) {
    const auto type =
        std::ranges::find(kTypes.rbegin(), kTypes.rend(), tensor.dtype, &decltype(kTypes)::value_type::second);
    entries[name] = {{"dtype", type->first}, {"shape", tensor.shape}, {"data_offsets", {end, end + tensor.bytes()}}};
    end += tensor.bytes();
  }
  std::string header = entries.dump();
  header.resize(round_up(header.size(), sizeof(std::uint64_t)), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  std::ofstream file(path, std::ios::binary);
  file << std::string_view(length.data(), length.size()) << header;
  std::vector<char> chunk(16 << 20);
  for (const auto& [name, tensor] : ordered) {
    for (std::size_t offset = 0; file && offset < tensor.bytes(); offset += chunk.size()) {
      const std::span part(chunk.data(), std::min(chunk.size(), tensor.bytes() - offset));
      tensor.read(offset, std::as_writable_bytes(part));
      file.write(part.data(), std::ssize(part));
    }
  }
  file.close();
  if (!file) fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace outrider
