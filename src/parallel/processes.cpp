#include "parallel/processes.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "device/open_device.h"
#include "parallel/build_name.h"
#include "parallel/messages.h"
#include "parallel/mpi/launch.h"
#include "parallel/mpi/world.h"
#include "parallel/shards.h"
#include "parallel/thread_link.h"

namespace outrider::parallel {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<mpi::Launch> launch_for(int ranks) {
  const std::optional<mpi::Launch> launch = ranks > 1 ? mpi::read_launch() : std::nullopt;
  if (!launch || launch->ranks == 1) return {};
  if (launch->ranks != ranks) {
    fail(
        "mpirun started {} processes, but --tensor-parallel-size times --pipeline-parallel-size is {}; give both the "
        "same number",
        launch->ranks, ranks);
  }
  return launch;
}

// `index` is among all the devices of this process.
void open_local_device(Member& member, DeviceOptions options, int index, int count, int local_rank, int local_ranks) {
  options.threads = std::max(shard_of(options.threads, index, count).count, 1);
  options.local_rank = local_rank;
  options.local_ranks = local_ranks;
  member.device = open_device(options);
  member.options = std::move(options);
}

Member link_process(int replica) {
  auto links = mpi::open_links(2 * replica, 2);
  return {std::move(links[0]), std::move(links[1])};
}

void open_process_device(Member& member, const DeviceOptions& options, const mpi::Launch& launch, const Layout& layout,
                         int replica) {
  open_local_device(member, options, replica, layout.replicas, replica * launch.local_ranks + launch.local_rank,
                    layout.replicas * launch.local_ranks);
  if (replica == 0 && member.device->memory().is_host && mpi::leaves_cores_idle(launch))
    log::warning("mpirun has confined rank {} to a few cores, and others are idle; give it --bind-to none",
                 launch.rank);
}

Group open_processes(const DeviceOptions& options, const mpi::Launch& launch, const Layout& layout, int replica) {
  Group group{.first = link_process(replica), .hosts = {host_name()}};
  Link& link = *group.first.steps;
  for (int rank = 1; rank < launch.ranks; ++rank) send_text(link, rank, build_name());
  open_process_device(group.first, options, launch, layout, replica);
  for (int rank = 1; rank < launch.ranks; ++rank) group.hosts.push_back(receive_text(link, rank));
  return group;
}

Group open_threads(const DeviceOptions& options, const Layout& layout, int replica) {
  const int ranks = layout.ranks();
  const int all = ranks * layout.replicas;
  std::vector<std::unique_ptr<Link>> steps = link_threads(ranks);
  std::vector<std::unique_ptr<Link>> loads = link_threads(ranks);
  Group group{.hosts = std::vector(ranks, host_name())};
  for (int rank = 0; rank < ranks; ++rank) {
    Member& member = rank == 0 ? group.first : group.others.emplace_back();
    if (ranks > 1) member = {std::move(steps[rank]), std::move(loads[rank])};
    open_local_device(member, options, replica * ranks + rank, all, replica * ranks + rank, all);
  }
  return group;
}

}  // namespace

Group open_group(const DeviceOptions& options, const Layout& layout, int replica) {
  const std::optional<mpi::Launch> launch = launch_for(layout.ranks());
  return launch ? open_processes(options, *launch, layout, replica) : open_threads(options, layout, replica);
}

void settle_thread(const DeviceOptions& options) {
  const std::vector<std::vector<int>> nodes = memory_nodes();
  if (nodes.size() > 1 && options.local_ranks > 1)
    confine_thread(nodes[options.local_rank * nodes.size() / options.local_ranks]);
}

bool is_secondary_rank(int ranks) { return launch_for(ranks).value_or(mpi::Launch{}).rank > 0; }

Member join_group(const DeviceOptions& options, const Layout& layout, int replica) {
  const mpi::Launch launch = mpi::read_launch().value_or(mpi::Launch{});
  Member member = link_process(replica);
  if (const std::string first = receive_text(*member.steps, 0); first != build_name()) {
    fail("rank {} on {} runs Outrider {}, but rank 0 runs {}; install the same on all hosts", launch.rank, host_name(),
         build_name(), first);
  }
  open_process_device(member, options, launch, layout, replica);
  log::info("Rank {} of {} runs on {}: {} kernels, {} thread{}", launch.rank, launch.ranks, host_name(),
            member.device->kernels(), member.options.threads, member.options.threads == 1 ? "" : "s");
  send_text(*member.steps, 0, host_name());
  return member;
}

int processes_on_own_cores(int ranks) {
  const std::optional<mpi::Launch> launch = launch_for(ranks);
  return launch ? mpi::count_on_own_cores(*launch) : 1;
}

}  // namespace outrider::parallel
