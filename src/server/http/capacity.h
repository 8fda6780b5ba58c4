#pragma once

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>
#include <unordered_map>
#include <utility>

namespace outrider::http {

// A share of the memory that requests may hold. It may be given back on any thread.
class Charge {
 public:
  explicit Charge(std::shared_ptr<std::atomic<std::size_t>> total) : total_(std::move(total)) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { set(0); }

  std::size_t bytes() const { return bytes_; }
  void set(std::size_t bytes) { *total_ += bytes - std::exchange(bytes_, bytes); }

 private:
  std::shared_ptr<std::atomic<std::size_t>> total_;
  std::size_t bytes_ = 0;
};

// Shares out connections and memory. When either runs out, it is taken from the client that has kept the server waiting
// the longest, and never from one whose work is being done. For the network thread only.
class Capacity {
 public:
  class Client {
   public:
    virtual bool holds_memory() const = 0;
    virtual void give_up_memory() = 0;
    virtual void close() = 0;

   protected:
    ~Client() = default;
  };

  // As many connections as the limit on open files allows, up to kMaxConnections.
  Capacity();

  // Fewer than the connections, so that a probe always finds one.
  std::size_t most_served() const { return most_served_; }

  // For a new client, and for one that begins or has ended a request.
  void wait_for(Client& client);
  // Returns false if too many are being served.
  bool serve(Client& client);
  void forget(Client& client);

  std::unique_ptr<Charge> open_charge() const { return std::make_unique<Charge>(held_); }
  // Returns false if the charges are beyond kMaxHeldBytes even though all others that could have given theirs up.
  bool make_room_for(const Client& asking);

 private:
  using Clients = std::list<Client*>;
  struct Place {
    Clients* list;
    Clients::iterator position;
  };

  void move(Client& client, Clients& list);

  const std::size_t most_connections_;
  const std::size_t most_served_;
  const std::shared_ptr<std::atomic<std::size_t>> held_ = std::make_shared<std::atomic<std::size_t>>(0);
  Clients awaited_;  // The longest first.
  Clients served_;
  std::unordered_map<const Client*, Place> places_;
};

}  // namespace outrider::http
