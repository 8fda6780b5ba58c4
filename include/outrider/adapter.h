#pragma once

#include <cstdint>
#include <string>

#include "outrider/chat_template.h"
#include "outrider/tokenizer.h"

namespace outrider {

// Paths are folders or Hub ids.
struct AdapterSource {
  std::string name;
  std::string path;
  std::string speculative_model;  // A draft model or head of its own. Optional, like the next.
  std::string draft_lora_path;    // An adapter for the draft that its requests use.
};

struct DraftCounts {
  std::int64_t drafts = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
};

// One version of a LoRA adapter, from Engine::open_adapter. Its weights are in memory only while there is room, and are
// freed when the last handle and the last request that uses it are gone. Safe to use from any thread.
class Adapter {
 public:
  virtual ~Adapter() = default;

  virtual const AdapterSource& source() const = 0;
  // Its own if it has them, and otherwise the model's.
  virtual const Tokenizer& tokenizer() const = 0;
  virtual const ChatTemplate& chat_template() const = 0;
  virtual int vocab_size() const = 0;
  // If so, its requests fail once its weights have been evicted.
  virtual bool has_changed_on_disk() const = 0;
  virtual DraftCounts draft_counts() const = 0;
};

}  // namespace outrider
