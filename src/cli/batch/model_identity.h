#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/file_identity.h"
#include "base/settings.h"
#include "outrider/option_table.h"

namespace outrider::cli::batch {

// What answers a request: the contents of the model's files and of the adapter that it names, and the decisive options.
// Files are read, and downloaded if need be, only when they are first asked about. Every failure is an Error.
class ModelIdentity {
 public:
  explicit ModelIdentity(Configuration config);

  // What the engine must be given. A template that could be read only once is in it as text.
  const Configuration& config() const { return config_; }

  // `name` is a request's `model`.
  std::uint64_t fingerprint(const std::string& name);
  std::uint64_t fingerprint_v1() const { return v1_; }

  // These fail if files are no longer what their fingerprints say: any at all, or those of an adapter that the server
  // loads again whenever it changes.
  void confirm_all();
  void confirm_resolved(const std::string& name);

 private:
  struct Hashed {
    std::uint64_t stamp = 0;
    std::uint64_t print = 0;

    static Hashed of(const NamedFiles& files) { return {stamp_files(files), hash_contents(files)}; }
    void confirm(const NamedFiles& files, const std::string& what);
  };

  // Empty if the name is not an adapter's.
  NamedFiles adapter_files(const std::string& name) const;

  Configuration config_;
  std::uint64_t v1_;
  std::map<std::string, Settings> modules_;  // The entries of --lora-modules, by name.
  std::optional<Hashed> model_;
  std::uint64_t options_print_ = 0;
  std::map<std::string, Hashed> adapters_;
};

}  // namespace outrider::cli::batch
