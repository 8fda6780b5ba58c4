#include "server/responses/response_store.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "outrider/json.h"
#include "server/wire/api_error.h"
#include "server/wire/random_id.h"

namespace outrider::server {
namespace {

constexpr std::int64_t kMostStoredBytes = std::int64_t{256} << 20;
constexpr std::size_t kBytesPerRecord = 256;  // Of a text or an id, in the containers around it.

[[noreturn]] void throw_not_stored(std::string_view what, const std::string& id, const std::string& field) {
  std::string message = fmt::format(
      "No {} with the id '{:.128}' is stored. It may have had store: false, been deleted, made room for newer ones, or "
      "be from before a restart.",
      what, id);
  if (!field.empty()) message += fmt::format(" In place of {}, send the earlier items in input.", field);
  throw ApiError(404, "NotFoundError", field, message);
}

}  // namespace

std::size_t ResponseStore::Entry::overhead() const {
  return 2 * id.size() + history.size() * sizeof(Text) + item_ids.size() * kBytesPerRecord;
}

ResponseStore::Text ResponseStore::Tenant::hold(std::string text, std::size_t other_bytes) const {
  text.shrink_to_fit();
  const auto size = static_cast<std::int64_t>(text.size() + other_bytes + kBytesPerRecord);
  *bytes += size;
  return {new std::string(std::move(text)), [count = bytes, size](const std::string* held) {
            *count -= size;
            delete held;
          }};
}

void ResponseStore::Tenant::erase(Place place) {
  for (const std::string& item : place->item_ids) by_item_id.erase(item);
  by_id.erase(place->id);
  entries.erase(place);
}

void ResponseStore::check_room(std::int64_t tenant) {
  const std::lock_guard lock(mutex_);
  evict();
  if (*tenants_[tenant].bytes <= kMostStoredBytes) return;
  throw ApiError::unavailable("responses in progress fill the store; wait for some to end, or cancel them");
}

ResponseStore::Key ResponseStore::open(Key wanted, ItemHistory earlier, std::string input) {
  const std::lock_guard lock(mutex_);
  Tenant& tenant = tenants_[wanted.tenant];
  if (tenant.by_id.contains(wanted.id)) wanted.id += '-' + random_id(16);
  wanted.serial = ++opened_;
  earlier.push_back(tenant.hold(std::move(input)));
  tenant.by_id[wanted.id] = tenant.entries.insert(
      tenant.entries.end(), {.id = wanted.id, .serial = wanted.serial, .history = std::move(earlier)});
  return wanted;
}

bool ResponseStore::start(const Key& key, std::string json, Abort abort) {
  const std::lock_guard lock(mutex_);
  Entry* entry = in_progress(key);
  if (entry == nullptr) return false;
  entry->json = tenants_[key.tenant].hold(std::move(json), entry->overhead());
  entry->abort = std::move(abort);
  return true;
}

void ResponseStore::end(const Key& key, EndedResponse response) {
  const std::lock_guard lock(mutex_);
  Entry* entry = in_progress(key);
  if (entry == nullptr || !entry->json) return;  // One that is refused before it starts is discarded.
  use(key);
  Tenant& tenant = tenants_[key.tenant];
  entry->state = Entry::State::kEnded;
  entry->abort = nullptr;
  entry->history.push_back(tenant.hold(std::move(response.output)));
  entry->item_ids = std::move(response.item_ids);
  for (const std::string& item : entry->item_ids) tenant.by_item_id[item] = tenant.by_id.at(key.id);
  entry->json = tenant.hold(std::move(response.json), entry->overhead());
  evict();
}

void ResponseStore::discard(const Key& key) {
  const std::lock_guard lock(mutex_);
  Tenant& tenant = tenants_[key.tenant];
  if (in_progress(key) != nullptr) tenant.erase(tenant.by_id.at(key.id));
}

std::string ResponseStore::get(const Key& key) {
  const std::lock_guard lock(mutex_);
  return *use(key).json;
}

ItemHistory ResponseStore::history(const Key& key, const std::string& field) {
  const std::lock_guard lock(mutex_);
  const Entry& entry = use(key, field);
  if (entry.state == Entry::State::kInProgress)
    reject(field, "{} names a response that has not ended; wait for it", field);
  return entry.history;
}

ResponseStore::Text ResponseStore::output_with(const Key& item, const std::string& field) {
  const std::lock_guard lock(mutex_);
  const Tenant& tenant = tenants_[item.tenant];
  const auto found = tenant.by_item_id.find(item.id);
  if (found == tenant.by_item_id.end()) throw_not_stored("item", item.id, field);
  return use({item.tenant, found->second->id}).history.back();
}

std::string ResponseStore::stop(const Key& key, bool removes) {
  std::unique_lock lock(mutex_);
  Tenant& tenant = tenants_[key.tenant];
  Entry& entry = use(key);
  if (entry.state == Entry::State::kEnded && !removes) reject("", "the response has ended, so it cannot be cancelled");
  const Abort abort = std::exchange(entry.abort, nullptr);
  if (entry.state == Entry::State::kInProgress) {
    Json response = Json::parse(*entry.json);
    response["status"] = "cancelled";
    entry.json = tenant.hold(response.dump(), entry.overhead());
    entry.state = Entry::State::kCancelled;
  }
  const Text json = entry.json;
  removes ? tenant.erase(tenant.by_id.at(key.id)) : evict();
  lock.unlock();
  if (abort) abort(*json);
  return *json;
}

ResponseStore::Entry& ResponseStore::use(const Key& key, const std::string& field) {
  Tenant& tenant = tenants_[key.tenant];
  const auto found = tenant.by_id.find(key.id);
  if (found == tenant.by_id.end() || !found->second->json) throw_not_stored("response", key.id, field);
  tenant.entries.splice(tenant.entries.end(), tenant.entries, found->second);
  return *found->second;
}

ResponseStore::Entry* ResponseStore::in_progress(const Key& key) {
  const Tenant& tenant = tenants_[key.tenant];
  const auto found = tenant.by_id.find(key.id);
  if (found == tenant.by_id.end() || found->second->serial != key.serial) return nullptr;
  return found->second->state == Entry::State::kInProgress ? &*found->second : nullptr;
}

// Responses in progress stay.
void ResponseStore::evict() {
  for (;;) {
    std::int64_t total = 0;
    Tenant* largest = nullptr;
    for (auto& [number, tenant] : tenants_) {
      total += *tenant.bytes;
      if (largest == nullptr || *tenant.bytes > *largest->bytes) largest = &tenant;
    }
    if (total <= kMostStoredBytes) return;
    const auto oldest = std::ranges::find_if(
        largest->entries, [](const Entry& entry) { return entry.state != Entry::State::kInProgress; });
    if (oldest == largest->entries.end()) return;
    largest->erase(oldest);
  }
}

}  // namespace outrider::server
