#pragma once

#include <span>
#include <string>

#include "options/refusals.h"
#include "outrider/error.h"

// Each command gets the arguments that follow its name, and throws if it fails.
namespace outrider::cli {

// A mistake on the command line.
class UsageError : public Error {
 public:
  using Error::Error;
};

inline void check_usage(const Refusals& refusals) {
  if (!refusals.empty()) throw UsageError(refusals.text());
}

void bench(std::span<const std::string> arguments);
void chat(std::span<const std::string> arguments);
void complete(std::span<const std::string> arguments);
void doctor(std::span<const std::string> arguments);
void list(std::span<const std::string> arguments);
void pull(std::span<const std::string> arguments);
void quantize(std::span<const std::string> arguments);
void rm(std::span<const std::string> arguments);
void run(std::span<const std::string> arguments);
void run_batch(std::span<const std::string> arguments);
void serve(std::span<const std::string> arguments);
void train_draft(std::span<const std::string> arguments);

}  // namespace outrider::cli
