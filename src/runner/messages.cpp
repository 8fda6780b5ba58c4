#include "runner/messages.h"

#include <boost/pfr.hpp>
#include <cereal/archives/binary.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

namespace cereal {

// Plain structs need no list of their fields, so none can be forgotten.
template <typename Archive, typename Plain>
  requires std::is_aggregate_v<Plain> && std::is_class_v<Plain>
void serialize(Archive& archive, Plain& plain) {
  if constexpr (std::is_trivially_copyable_v<Plain>) {
    archive(binary_data(&plain, sizeof plain));
  } else {
    boost::pfr::for_each_field(plain, [&](auto& field) { archive(field); });
  }
}

// CBOR keeps the infinities that JSON text cannot.
template <typename Archive>
void save(Archive& archive, const outrider::Settings& settings) {
  archive(outrider::Json::to_cbor(settings.json()), settings.origin());
}

template <typename Archive>
void load(Archive& archive, outrider::Settings& settings) {
  std::vector<std::uint8_t> object;
  std::string origin;
  archive(object, origin);
  settings = {outrider::Json::from_cbor(object), std::move(origin)};
}

}  // namespace cereal

namespace outrider::message {
namespace {

template <typename Message>
std::string write(const Message& message) {
  std::ostringstream bytes;
  cereal::BinaryOutputArchive{bytes}(message);
  return std::move(bytes).str();
}

template <typename Message>
Message read(std::string text) {
  std::istringstream bytes(std::move(text));
  Message message;
  cereal::BinaryInputArchive{bytes}(message);
  return message;
}

}  // namespace

std::string encode(const Command& command) { return write(command); }
std::string encode(const Report& report) { return write(report); }
std::string encode(const Handover& handover) { return write(handover); }
Handover decode_handover(std::string bytes) { return read<Handover>(std::move(bytes)); }
Command decode_command(std::string bytes) { return read<Command>(std::move(bytes)); }
Report decode_report(std::string bytes) { return read<Report>(std::move(bytes)); }

}  // namespace outrider::message
