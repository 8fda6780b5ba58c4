#include "grammar/xgrammar/parser_main.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>
#include <xgrammar/grammar.h>
#include <xgrammar/tokenizer_info.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <ctime>
#include <fstream>
#include <new>

#include "base/error.h"
#include "grammar/budget.h"
#include "grammar/xgrammar/messages.h"

// With XGRAMMAR_LOG_CUSTOMIZE, these take the place of messages that begin with the time and a source file's path.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,  // NOLINT(misc-use-internal-linkage)
                               const std::string& message) {
  throw outrider::Error(message);
}

// Its warnings quote the user's grammar, which is never logged.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,  // NOLINT(misc-use-internal-linkage)
                    const std::string& /*message*/) {}

}  // namespace xgrammar

namespace outrider::grammar {
namespace {

constexpr rlim_t kStackBytes = 8 << 20;
// The engine reads them into a tree that is several times as large.
constexpr std::size_t kMostRuleBytes = Budget::kMostBytes / 16;

template <typename Resource>
void limit(Resource resource, rlim_t value) {
  rlimit limits{};
  getrlimit(resource, &limits);
  limits.rlim_cur = std::min(value, limits.rlim_max);
  setrlimit(resource, &limits);
}

rlim_t data_bytes() {
  rlim_t pages = 0;
  std::ifstream sizes("/proc/self/statm");
  for (int field = 0; field < 6; ++field) sizes >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

// SIGPROF then ends this process.
void end_after(double cpu_seconds) {
  double whole = 0;
  const double part = std::modf(std::clamp(cpu_seconds, 1e-3, 1e8), &whole);
  const itimerval timer{.it_value = {static_cast<time_t>(whole), static_cast<suseconds_t>(part * 1e6)}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

xgrammar::Grammar parse(const ParseRequest& request, const std::optional<xgrammar::TokenizerInfo>& tokens) {
  if (request.syntax == Syntax::kEbnf) return xgrammar::Grammar::FromEBNF(request.source);
  if (request.syntax == Syntax::kLark) return xgrammar::Grammar::FromLark(request.source, tokens);
  auto result = xgrammar::Grammar::FromStructuralTag(request.source, tokens);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&result))
    fail("{}", std::visit([](const std::exception& cause) { return cause.what(); }, *error));
  return std::get<xgrammar::Grammar>(result);
}

ParseReply answer(const ParseRequest& request, const std::optional<xgrammar::TokenizerInfo>& tokens) {
  try {
    std::string rules = parse(request, request.may_name_tokens ? tokens : std::nullopt).SerializeJSON();
    if (rules.size() > kMostRuleBytes) throw std::bad_alloc();
    return {ParseReply::Kind::kRules, std::move(rules)};
  } catch (const std::exception& error) {
    // XGrammar wraps some exceptions in its own.
    if (std::string_view(error.what()).ends_with(std::bad_alloc().what())) return {ParseReply::Kind::kOutOfMemory};
    return {ParseReply::Kind::kRefusal, error.what()};
  }
}

}  // namespace

void serve_parse_requests() {
  std::signal(SIGSEGV, SIG_DFL);  // The engine reads an overflow of the stack from the exit status.
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_STACK, kStackBytes);
  std::optional<xgrammar::TokenizerInfo> tokens;
  while (const auto request = receive_message<ParseRequest>(STDIN_FILENO)) {
    if (!request->token_texts.empty()) tokens.emplace(request->token_texts);
    const std::clock_t start = std::clock();
    limit(RLIMIT_DATA, data_bytes() + Budget::kMostBytes);
    end_after(request->seconds);
    ParseReply reply = answer(*request, tokens);
    end_after(INFINITY);
    reply.seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (!send_message(STDIN_FILENO, reply)) return;
    malloc_trim(0);
  }
}

}  // namespace outrider::grammar
