#include "grammar/xgrammar/parser_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/own_files.h"
#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

[[noreturn]] void fail_to_start(std::string_view cause) {
  throw ParserFailure(fmt::format("the grammar parser cannot be started: {}", cause));
}

// Its own group keeps a terminal's Ctrl-C from it. It gets no file of ours but the socket and the log.
pid_t spawn_parser(const Descriptor& socket) try {
  std::string program = own_program();
  std::string name = "outrider";
  std::string command = kParserCommand;
  const std::array<char*, 3> arguments{name.data(), command.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket.get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPROF);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail_to_start(std::strerror(error));
  return child;
} catch (const Error& error) {
  fail_to_start(error.what());
}

// Neither end takes the place of a standard stream that the host program has closed, and may yet write to.
std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start(std::strerror(errno));
  const Descriptor first(ends[0]);
  const Descriptor second(ends[1]);
  const auto moved = [](const Descriptor& end) {
    Descriptor copy(fcntl(end.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (!copy.is_open()) fail_to_start(std::strerror(errno));
    return copy;
  };
  return {moved(first), moved(second)};
}

// The child sets its own limits, and ends when the socket closes, so it never has to be killed.
class ParserProcess {
 public:
  explicit ParserProcess(std::pair<Descriptor, Descriptor> ends = socket_pair())
      : socket_(std::move(ends.first)), child_(spawn_parser(ends.second)) {}
  ~ParserProcess() {
    if (owner_ == getpid()) wait();
  }
  ParserProcess(const ParserProcess&) = delete;
  ParserProcess& operator=(const ParserProcess&) = delete;

  // Not if it was killed while idle, or if this is a fork of the process that started it.
  bool is_usable() const {
    pollfd end{.fd = socket_.get(), .events = POLLIN};
    return owner_ == getpid() && poll(&end, 1, 0) == 0;
  }

  std::optional<ParseReply> ask(ParseRequest request, const std::shared_ptr<const TokenIndex>& tokens) {
    request.may_name_tokens = tokens != nullptr;
    if (tokens != nullptr && tokens != tokens_.lock()) {
      request.token_texts = tokens->texts;
      tokens_ = tokens;
    }
    return send_message(socket_.get(), request) ? receive_message<ParseReply>(socket_.get()) : std::nullopt;
  }

  // Returns the signal that ended it, or 0.
  int wait() {
    shutdown(socket_.get(), SHUT_RDWR);
    int status = 0;
    if (const pid_t child = std::exchange(child_, 0); child != 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  Descriptor socket_;
  pid_t child_;
  pid_t owner_ = getpid();
  std::weak_ptr<const TokenIndex> tokens_;  // Those that it has been sent.
};

// Starting one and giving it a vocabulary takes far longer than most grammars do.
class IdleParsers {
 public:
  std::unique_ptr<ParserProcess> take() {
    const std::lock_guard lock(mutex_);
    std::erase_if(parsers_, [](const auto& parser) { return !parser->is_usable(); });
    if (parsers_.empty()) return std::make_unique<ParserProcess>();
    auto parser = std::move(parsers_.back());
    parsers_.pop_back();
    return parser;
  }

  void keep(std::unique_ptr<ParserProcess>& parser) {
    const std::lock_guard lock(mutex_);
    if (parsers_.size() < kMostKept) parsers_.push_back(std::move(parser));
  }

 private:
  static constexpr std::size_t kMostKept = 4;

  std::mutex mutex_;
  std::vector<std::unique_ptr<ParserProcess>> parsers_;
};

// Never destroyed, as threads may still compile while the program ends.
IdleParsers& idle_parsers() {
  static auto* const kParsers = new IdleParsers;
  return *kParsers;
}

}  // namespace

ParsedGrammar parse_with_xgrammar(Syntax syntax, std::string source, const std::shared_ptr<const TokenIndex>& tokens) {
  Budget& budget = Budget::current();
  std::unique_ptr<ParserProcess> parser = idle_parsers().take();
  const std::optional<ParseReply> reply = parser->ask({syntax, std::move(source), budget.seconds_left()}, tokens);
  if (!reply) {
    const int signal = parser->wait();
    if (signal == SIGPROF) budget.charge(budget.seconds_left(), Budget::Excess::kTime);
    if (signal == SIGSEGV) budget.charge(0, Budget::Excess::kStack);
    throw ParserFailure(fmt::format("the grammar parser has ended: {}", signal != 0 ? strsignal(signal) : "no reply"));
  }
  if (reply->kind == ParseReply::Kind::kOutOfMemory) budget.charge(reply->seconds, Budget::Excess::kMemory);
  idle_parsers().keep(parser);
  budget.charge(reply->seconds);
  if (reply->kind == ParseReply::Kind::kRefusal) fail("{}", reply->text);
  return ParsedGrammar(reply->text);
}

}  // namespace outrider::grammar
