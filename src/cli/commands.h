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

void bench(std::span<const std::string> arguments);
void serve(std::span<const std::string> arguments);

}  // namespace outrider::cli
