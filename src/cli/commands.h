#pragma once

#include <span>
#include <string>

#include "outrider/error.h"

// Each command gets the arguments that follow its name, and throws if it fails.
namespace outrider::cli {

// A mistake on the command line.
class UsageError : public Error {
 public:
  using Error::Error;
};

// Calls `read`, whose errors are mistakes on the command line.
template <typename Read>
auto read_usage(Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void bench(std::span<const std::string> arguments);
void chat(std::span<const std::string> arguments);
void complete(std::span<const std::string> arguments);
void doctor(std::span<const std::string> arguments);
void run_batch(std::span<const std::string> arguments);
void serve(std::span<const std::string> arguments);
void train_draft(std::span<const std::string> arguments);

}  // namespace outrider::cli
