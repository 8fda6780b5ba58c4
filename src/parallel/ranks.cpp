#include "parallel/ranks.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "device/open_device.h"
#include "parallel/build_name.h"
#include "parallel/messages.h"
#include "parallel/mpi/launch.h"
#include "parallel/mpi/world.h"
#include "parallel/sharded_device.h"
#include "parallel/thread_link.h"

namespace outrider::parallel {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void send_text(Link& link, int to, const std::string& text) { send(link, to, std::as_bytes(std::span(text))); }

std::string receive_text(Link& link, int from) {
  const std::vector<std::byte> bytes = receive(link, from);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::optional<mpi::Launch> launch_for(int ranks) {
  const std::optional<mpi::Launch> launch = ranks > 1 ? mpi::read_launch() : std::nullopt;
  if (!launch || launch->ranks == 1) return {};
  if (launch->ranks != ranks) {
    fail("mpirun started {} processes, but --tensor-parallel-size is {}; give both the same number", launch->ranks,
         ranks);
  }
  return launch;
}

std::unique_ptr<Device> open_local_device(DeviceOptions options, int local_rank, int local_ranks) {
  options.local_rank = local_rank;
  options.local_ranks = local_ranks;
  return open_device(options);
}

Rank::Links join_processes() {
  auto links = mpi::open_links(2);
  return {std::move(links[0]), std::move(links[1])};
}

std::unique_ptr<Device> open_process_device(const DeviceOptions& options, const mpi::Launch& launch) {
  std::unique_ptr<Device> device = open_local_device(options, launch.local_rank, launch.local_ranks);
  if (device->memory().is_host && mpi::leaves_cores_idle(launch))
    log::warning("mpirun has confined rank {} to a few cores, and others are idle; give it --bind-to none",
                 launch.rank);
  return device;
}

std::unique_ptr<Device> lead_processes(const DeviceOptions& options, const mpi::Launch& launch) {
  Rank::Links links = join_processes();
  std::unique_ptr<Device> device = open_process_device(options, launch);
  for (int rank = 1; rank < launch.ranks; ++rank) send_text(*links.steps, rank, build_name());
  std::vector<std::string> hosts{host_name()};
  for (int rank = 1; rank < launch.ranks; ++rank) hosts.push_back(receive_text(*links.steps, rank));
  return make_sharded_device(std::make_shared<Rank>(std::move(device), std::move(links)), std::move(hosts));
}

void serve_on_thread(std::unique_ptr<Device> device, Rank::Links links) {
  pthread_setname_np(pthread_self(), "outrider-rank");
  const int rank = links.steps->rank();
  const std::vector<std::vector<int>> nodes = memory_nodes();
  if (nodes.size() > 1) confine_thread(nodes[rank * nodes.size() / links.steps->ranks()]);
  try {
    Rank(std::move(device), std::move(links)).serve();
  } catch (const std::exception& error) {
    log::error("rank {} cannot start: {}", rank, error.what());
  }
}

std::unique_ptr<Device> lead_threads(DeviceOptions options, int ranks) {
  struct Threads {
    std::vector<std::jthread> others;  // They end once the first rank has gone.
    std::optional<Rank> first;
  };
  const int threads = options.threads;
  std::vector<std::unique_ptr<Device>> devices;
  for (int rank = 0; rank < ranks; ++rank) {
    options.threads = std::max(shard_of(threads, rank, ranks).count, 1);
    devices.push_back(open_local_device(options, rank, ranks));
  }
  const auto group = std::make_shared<Threads>();
  std::vector<std::unique_ptr<Link>> steps = link_threads(ranks);
  std::vector<std::unique_ptr<Link>> loads = link_threads(ranks);
  const auto links_of = [&](int rank) { return Rank::Links{std::move(steps[rank]), std::move(loads[rank]), true}; };
  for (int rank = 1; rank < ranks; ++rank)
    group->others.emplace_back(serve_on_thread, std::move(devices[rank]), links_of(rank));
  Rank& first = group->first.emplace(std::move(devices.front()), links_of(0));
  return make_sharded_device({group, &first}, std::vector(ranks, host_name()));
}

}  // namespace

std::unique_ptr<Device> open_ranks(const DeviceOptions& options, int ranks) {
  if (ranks == 1) return open_device(options);
  const std::optional<mpi::Launch> launch = launch_for(ranks);
  return launch ? lead_processes(options, *launch) : lead_threads(options, ranks);
}

bool is_secondary_rank(int ranks) { return launch_for(ranks).value_or(mpi::Launch{}).rank > 0; }

void work_as_secondary_rank(const DeviceOptions& options) {
  const mpi::Launch launch = mpi::read_launch().value_or(mpi::Launch{});
  while (true) {
    Rank::Links links = join_processes();
    if (const std::string first = receive_text(*links.steps, 0); first != build_name()) {
      fail("rank {} on {} runs Outrider {}, but rank 0 runs {}; install the same on all hosts", launch.rank,
           host_name(), build_name(), first);
    }
    std::unique_ptr<Device> device = open_process_device(options, launch);
    log::info("Rank {} of {} runs on {}: {} kernels, {} thread{}", launch.rank, launch.ranks, host_name(),
              device->kernels(), options.threads, options.threads == 1 ? "" : "s");
    send_text(*links.steps, 0, host_name());
    Rank(std::move(device), std::move(links)).serve();
  }
}

int processes_on_own_cores(int ranks) {
  const std::optional<mpi::Launch> launch = launch_for(ranks);
  return launch ? mpi::count_on_own_cores(*launch) : 1;
}

}  // namespace outrider::parallel
