#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "engine/loading/loaded_model.h"
#include "engine/loading/served_adapter.h"

namespace outrider {

// Fetches adapters and checks them against the model, on the caller's thread.
class AdapterOpener {
 public:
  AdapterOpener(const LoadedModel& loaded, EngineOptions options);

  std::shared_ptr<ServedAdapter> open(const AdapterSource& source, bool load_now);

 private:
  struct Recipe;

  std::optional<std::filesystem::path> fetch(const std::string& path) const;
  std::shared_ptr<ServedAdapter> like_the_model(const AdapterSource& source) const;
  std::shared_ptr<const Tokenizer> tokenizer_of(const std::filesystem::path& folder);
  std::shared_ptr<const AdapterWeights> load(const Recipe& recipe, Replica& replica,
                                             std::shared_ptr<Acceptances> acceptance) const;

  const LoadedModel& loaded_;
  const EngineOptions options_;
  std::atomic<std::uint64_t> last_id_ = 0;
  std::mutex mutex_;
  // By a hash of their files. Trainers save a copy of the model's tokenizer with every adapter.
  std::map<std::size_t, std::weak_ptr<const Tokenizer>> tokenizers_;
};

}  // namespace outrider
