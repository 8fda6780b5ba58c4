#pragma once

#include <string>

// The hooks through which XGrammar reports.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& file, int line, const std::string& message);
void LogMessageImpl(const std::string& file, int line, int level, const std::string& message);

}  // namespace xgrammar
