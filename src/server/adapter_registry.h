#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "outrider/engine.h"
#include "outrider/option_table.h"
#include "server/wire/field.h"

namespace outrider::server {

// The names under which adapters are served. Safe to use from any thread.
class AdapterRegistry {
 public:
  struct Entry {
    std::shared_ptr<Adapter> adapter;
    std::string parent;
    bool follows_its_folder = false;  // As those that the resolver found do.
  };

  // Registers --lora-modules, whose weights are read when they are first asked for.
  AdapterRegistry(Engine& engine, const ServerOptions& options);

  // Null for a name that is neither registered nor in the resolver's folder.
  std::shared_ptr<Adapter> find(const std::string& name);
  std::vector<Entry> entries() const;

  // `fields` has the keys that a --lora-modules entry and a load request share.
  void add(const std::string& name, const std::string& path, const Field& fields, bool replace);
  void remove(const std::string& name);

 private:
  Entry open(const std::string& name, const std::string& path, const Field& fields, bool load_now) const;
  void add_module(const std::string& text);
  std::string resolve(const std::string& name) const;

  Engine& engine_;
  const ServerOptions& options_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace outrider::server
