#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "engine/loading/model_files.h"
#include "lora/residency.h"
#include "outrider/adapter.h"
#include "sampling/vocabulary.h"
#include "speculation/drafting.h"

namespace outrider {

// What must be in memory for an adapter's requests to run.
struct AdapterWeights : Residency::Contents {
  std::shared_ptr<const AdapterId> id;  // Keeps them on the ranks.
  DraftChoice draft;
  std::uint64_t contents_hash = 0;  // Of its files.
};

// An adapter as the engine knows it.
struct ServedAdapter final : Adapter {
  const AdapterSource& source() const override { return origin; }
  const Tokenizer& tokenizer() const override { return *text; }
  const ChatTemplate& chat_template() const override { return *templates; }
  int vocab_size() const override { return vocabulary->size; }
  bool has_changed_on_disk() const override {
    return stamp_files(checkpoint_files(folder, WeightRole::kAdapter)) != stamp;
  }
  DraftCounts draft_counts() const override { return {drafts, draft_tokens, accepted_tokens}; }

  const void* engine = nullptr;
  std::uint64_t id = 0;  // From 1, and new for each version.
  AdapterSource origin;
  std::filesystem::path folder;
  std::uint64_t stamp = 0;
  std::shared_ptr<const Tokenizer> text;
  std::shared_ptr<const ChatTemplate> templates;
  std::optional<Vocabulary> vocabulary;
  std::vector<std::shared_ptr<Residency::Entry>> weights;  // For each replica.

  std::atomic<std::int64_t> drafts = 0;
  std::atomic<std::int64_t> draft_tokens = 0;
  std::atomic<std::int64_t> accepted_tokens = 0;
};

}  // namespace outrider
