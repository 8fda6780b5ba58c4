#include "runtime/signals.h"

#include <csignal>

#include "runtime/driver.h"

namespace emulator {
namespace {

struct sigaction previous_action;

std::string describe(const Block& block, const std::byte* address) {
  const std::ptrdiff_t offset = address - block.shared_memory().data();
  if (offset >= 0 && offset < std::ssize(block.shared_memory()) + (64 << 10)) {
    return fmt::format("touched byte {} of its {} bytes of shared memory", offset, block.shared_memory().size());
  }
  const Gpu* owner = Driver::get().owner_of(address);
  const bool is_allocated = owner && owner->memory.holds(address, 1);
  return fmt::format("touched {}, {}", static_cast<const void*>(address),
                     is_allocated ? "which is memory of another GPU" : "which is outside every allocation");
}

void handle(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (Block* block = Block::running())
    block->fault(cudaErrorIllegalAddress, describe(*block, static_cast<const std::byte*>(info->si_addr)));
  if (Driver::get().owner_of(info->si_addr)) print({cudaErrorIllegalAddress, "host code touched device memory"});
  // The instruction is tried again, and meets the handler that was there before.
  sigaction(SIGSEGV, &previous_action, nullptr);
}

}  // namespace

void catch_bad_accesses() {
  struct sigaction action{};
  action.sa_sigaction = handle;
  // The handler does not return from a kernel's fault, so it must leave the signal unblocked.
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &action, &previous_action);
}

}  // namespace emulator

// Kernels are compiled with -fsanitize=alignment, which calls this. The first argument begins with the source's place.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(const emulator::Site* site, const void* address) {
  const std::string what = fmt::format("misaligned access to {}", address);
  if (emulator::Block* block = emulator::Block::running()) block->fault(cudaErrorMisalignedAddress, what, *site);
  fmt::print(stderr, "{}:{}: {}\n", site->file, site->line, what);
  std::abort();
}
