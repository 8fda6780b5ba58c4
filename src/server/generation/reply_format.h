#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "outrider/output.h"
#include "server/wire/api_error.h"

namespace outrider::server {

// The stages of one sample's life in the engine.
struct Timings {
  Clock::duration queue;
  Clock::duration prefill;
  Clock::duration decode;
};

struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::int64_t accepted_draft_tokens = 0;
  std::int64_t rejected_draft_tokens = 0;
  std::optional<Timings> timings;  // Once it has ended, and only of a single choice.
};

// What one of a reply's choices has gained. Its index counts over all prompts: prompt * n + sample.
struct ChoiceDelta {
  OutputDelta output;
  bool first = false;
  Usage usage;  // Of this choice so far.
};

// Throws if a choice that has ended must not be given out as a success. It gets no log-probabilities.
using ReplyCheck = std::function<void(const OutputDelta& whole)>;

// How one API writes a reply. An object serves one request, from one thread at a time.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  // The body of a reply that is not streamed. Each delta is a whole choice.
  virtual std::string whole(std::span<const ChoiceDelta> choices, const Usage& usage) = 0;

  // The response when a request fails before any of it has been sent.
  virtual http::Response refusal(const ApiError& error) { return error.response(); }

  // These append the events of a stream, which ends with one of the last two.
  virtual void write_delta(const ChoiceDelta& delta, std::string& out) = 0;
  virtual void write_end(const Usage& usage, std::string& out) = 0;
  virtual void write_error(const ApiError& error, std::string& out) = 0;
};

}  // namespace outrider::server
