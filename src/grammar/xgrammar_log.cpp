#include "grammar/xgrammar_log.h"

#include "base/log.h"
#include "outrider/error.h"

namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw outrider::Error(message);
}

// Its warnings quote the user's grammar.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  outrider::log::write(outrider::log::Level::kDebug, "XGrammar: " + message);
}

}  // namespace xgrammar
