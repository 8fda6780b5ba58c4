#include "base/host.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "base/host_files.h"
#include "base/temporary_folder.h"

namespace outrider {
namespace {

constexpr std::int64_t kGiB = 1 << 30;

std::string gibibytes(std::int64_t count) { return std::to_string(count * kGiB) + "\n"; }

// A machine with 64 GiB, of which 48 are available.
class HostFiles : public testing::Test {
 protected:
  HostFiles() { root_.write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 50331648 kB\n"); }

  void join(std::string_view groups, std::string_view mounts) {
    root_.write("proc/self/cgroup", groups);
    root_.write("proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + std::string(mounts));
  }

  void join_unified(const std::string& group) {
    join("0::" + group + "\n", "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  void set(const std::string& name, const std::string& content) { root_.write("sys/fs/cgroup/" + name, content); }

  std::optional<double> quota() const { return read_cpu_quota(root_.path()); }

  // The limit and what is available, in GiB.
  std::pair<int, int> memory(std::optional<std::int64_t> address_space = std::nullopt) const {
    const HostMemory read = read_memory(root_.path(), address_space);
    return {read.limit / kGiB, read.available / kGiB};
  }

  TemporaryFolder root_;
};

TEST_F(HostFiles, WithoutCgroups) {
  EXPECT_EQ(quota(), std::nullopt);
  EXPECT_EQ(memory(), std::pair(64, 48));
}

TEST_F(HostFiles, Version2Unlimited) {
  join_unified("/");
  set("cpu.max", "max 100000\n");
  set("memory.max", "max\n");
  EXPECT_EQ(quota(), std::nullopt);
  EXPECT_EQ(memory(), std::pair(64, 48));
}

TEST_F(HostFiles, Version2TakesTheTightestAncestor) {
  join_unified("/pod/app");
  set("pod/cpu.max", "250000 100000\n");
  set("pod/app/cpu.max", "200000 50000\n");
  set("other/cpu.max", "1000 100000\n");
  set("pod/memory.max", gibibytes(16));
  set("pod/memory.current", gibibytes(13));
  set("pod/app/memory.high", gibibytes(8));
  set("pod/app/memory.current", gibibytes(1));
  EXPECT_EQ(quota(), 2.5);
  EXPECT_EQ(memory(), std::pair(8, 3));
}

TEST_F(HostFiles, PageCacheCountsAsAvailable) {
  join_unified("/");
  set("memory.max", gibibytes(8));
  set("memory.current", gibibytes(7));
  set("memory.stat", "anon " + gibibytes(2) + "inactive_file " + gibibytes(4) + "active_file " + gibibytes(1));
  EXPECT_EQ(memory(), std::pair(8, 6));
}

TEST_F(HostFiles, NothingIsAvailablePastTheLimit) {
  join_unified("/");
  set("memory.high", gibibytes(2));
  set("memory.current", gibibytes(4));
  EXPECT_EQ(memory(), std::pair(2, 0));
}

TEST_F(HostFiles, Version1ContainerOnAHybridHost) {
  join("5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n0::/\n",
       "30 22 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
       "31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
       "32 22 0:28 /docker/1f /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
       "33 22 0:29 /docker/1f /sys/fs/cgroup/my\\040memory rw - cgroup cgroup rw,memory\n");
  set("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  set("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  set("my memory/memory.limit_in_bytes", "9223372036854771712\n");
  set("my memory/memory.usage_in_bytes", gibibytes(5));
  set("my memory/memory.stat",
      "inactive_file 0\nhierarchical_memory_limit " + gibibytes(6) + "total_inactive_file " + gibibytes(3));
  EXPECT_EQ(quota(), 0.5);
  EXPECT_EQ(memory(), std::pair(6, 4));

  set("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota(), std::nullopt);
}

TEST_F(HostFiles, AddressSpaceLimit) {
  root_.write("proc/self/status", "Name: outrider\nVmSize: 1048576 kB\n");
  EXPECT_EQ(memory(4 * kGiB), std::pair(4, 3));
}

TEST(Host, CoresFollowTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_cores(), 1);
  }).join();
}

TEST(Host, DescribesBytes) {
  EXPECT_EQ(describe_bytes(1023), "1023 B");
  EXPECT_EQ(describe_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(describe_bytes(7 * kGiB / 2), "3.5 GiB");
}

}  // namespace
}  // namespace outrider
