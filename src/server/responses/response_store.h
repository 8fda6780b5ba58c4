#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace outrider::server {

// The items of a conversation, as the JSON texts of consecutive lists. Later responses share those of earlier ones.
using ItemHistory = std::vector<std::shared_ptr<const std::string>>;

// A response as it has ended.
struct EndedResponse {
  std::string json;
  std::string output;  // Its list of items.
  std::vector<std::string> item_ids;
};

// The responses of /v1/responses, in memory. A tenant sees only its own. Beyond the limit, the tenant that has the most
// loses those that it has not used for longest. Safe to use from any thread.
class ResponseStore {
 public:
  struct Key {
    std::int64_t tenant;
    std::string id;
    std::uint64_t serial = 0;  // From `open`. Clients may choose ids, so a removed response's can come again.
  };

  // Stops the work for a response, which it gets as cancelled.
  using Abort = std::function<void(const std::string& json)>;

  // Throws ApiError if the tenant's responses in progress fill the store. No connection bounds those in the background.
  void check_room(std::int64_t tenant);
  // Begins a response whose items so far are `earlier` and `input`. Its id is made to differ from those in use.
  Key open(Key wanted, ItemHistory earlier, std::string input);
  // These three do nothing, and the first returns false, once it has ended or been removed.
  bool start(const Key& key, std::string json, Abort abort);
  void end(const Key& key, EndedResponse response);
  void discard(const Key& key);

  // These throw ApiError for a response that is not stored. `field` is the request's that named it, if any.
  std::string get(const Key& key);
  ItemHistory history(const Key& key, const std::string& field);
  // The list that has the output item of this id.
  std::shared_ptr<const std::string> output_with(const Key& item, const std::string& field);
  void remove(const Key& key) { stop(key, true); }
  // Returns the response, as cancelled.
  std::string cancel(const Key& key) { return stop(key, false); }

 private:
  using Text = std::shared_ptr<const std::string>;

  struct Entry {
    std::string id;
    std::uint64_t serial;
    Text json;  // Null until it starts.
    ItemHistory history;
    std::vector<std::string> item_ids;
    Abort abort;
    enum class State : std::uint8_t { kInProgress, kEnded, kCancelled } state = State::kInProgress;

    std::size_t overhead() const;  // Its bytes beside its texts.
  };

  struct Tenant {
    using Place = std::list<Entry>::iterator;

    // A text counts for as long as anything holds it.
    std::shared_ptr<std::atomic<std::int64_t>> bytes = std::make_shared<std::atomic<std::int64_t>>();
    std::list<Entry> entries;  // The latest to be used is the last.
    std::unordered_map<std::string, Place> by_id;
    std::unordered_map<std::string, Place> by_item_id;

    Text hold(std::string text, std::size_t other_bytes = 0) const;
    void erase(Place place);
  };

  Entry& use(const Key& key, const std::string& field = "");
  Entry* in_progress(const Key& key);
  std::string stop(const Key& key, bool removes);
  void evict();

  std::mutex mutex_;
  std::map<std::int64_t, Tenant> tenants_;
  std::uint64_t opened_ = 0;
};

}  // namespace outrider::server
