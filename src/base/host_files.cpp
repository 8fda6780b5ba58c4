#include "base/host_files.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace outrider {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::int64_t kKibibyte = 1024;

// Any of these files may be absent, which means no limit.
Words read_words(const fs::path& path) {
  std::ifstream file(path);
  return {std::istream_iterator<std::string>(file), {}};
}

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

// Empty for "max" and -1, the two spellings of unlimited.
std::optional<std::int64_t> number_at(const Words& words, std::size_t index) {
  if (index >= words.size()) return std::nullopt;
  std::int64_t value = -1;
  std::from_chars(words[index].data(), words[index].data() + words[index].size(), value);
  return value < 0 ? std::nullopt : std::optional(value);
}

std::optional<std::int64_t> number_after(const Words& words, std::string_view key) {
  return number_at(words, std::find(words.begin(), words.end(), key) - words.begin() + 1);
}

std::optional<std::int64_t> read_number(const fs::path& path) { return number_at(read_words(path), 0); }

bool lists(const std::string& comma_separated, const std::string& name) {
  return ("," + comma_separated + ",").find("," + name + ",") != std::string::npos;
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
fs::path unescape(std::string text) {
  for (std::size_t i = 0; i + 3 < text.size(); ++i) {
    unsigned char code = 0;
    if (text[i] == '\\' && std::from_chars(&text[i + 1], &text[i + 4], code, 8).ptr == &text[i + 4]) {
      text.replace(i, 4, 1, static_cast<char>(code));
    }
  }
  return text;
}

struct Membership {
  fs::path group;
  bool unified = true;  // Version 2.
};

// A hybrid host lists both versions, and a controller that version 1 holds is missing from version 2.
Membership find_membership(const fs::path& root, const std::string& controller) {
  Membership membership;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (lists(controllers, controller)) return {group, false};
    if (controllers.empty()) membership.group = group;
  }
  return membership;
}

// The folders of this process's cgroup and of the ancestors that are mounted.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  const Membership membership = find_membership(root, controller);
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE SUBTREE MOUNT_POINT OPTIONS [TAGS...] - TYPE SOURCE CONTROLLERS
    const Words fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (membership.unified ? type != "cgroup2" : type != "cgroup" || !lists(fields.back(), controller)) continue;

    const fs::path mount_point = root / unescape(fields[4]).relative_path();
    const fs::path below = membership.group.lexically_relative(unescape(fields[3]));
    if (below.empty() || *below.begin() == "..") {
      // A container may see its own cgroup mounted under a name that /proc/self/cgroup does not use.
      if (folders.empty()) folders = {mount_point};
      continue;
    }
    folders = {mount_point};
    for (const fs::path& name : below) folders.push_back(folders.back() / name);
    break;
  }
  return folders;
}

std::optional<double> cpu_quota_of(const fs::path& cgroup) {
  const Words unified = read_words(cgroup / "cpu.max");
  const auto quota = unified.empty() ? read_number(cgroup / "cpu.cfs_quota_us") : number_at(unified, 0);
  const auto period = unified.empty() ? read_number(cgroup / "cpu.cfs_period_us") : number_at(unified, 1);
  if (!quota || period.value_or(0) == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

void tighten(HostMemory& memory, std::optional<std::int64_t> limit, std::int64_t used) {
  if (!limit) return;
  memory.limit = std::min(memory.limit, *limit);
  memory.available = std::clamp<std::int64_t>(*limit - used, 0, memory.available);
}

void tighten_to_cgroup(HostMemory& memory, const fs::path& cgroup) {
  const Words statistics = read_words(cgroup / "memory.stat");
  // Version 1 counts descendants only under "total_" names.
  const auto statistic = [&](const std::string& name) {
    return number_after(statistics, "total_" + name).value_or(number_after(statistics, name).value_or(0));
  };
  const std::int64_t charged =
      read_number(cgroup / "memory.current").value_or(read_number(cgroup / "memory.usage_in_bytes").value_or(0));
  const std::int64_t used = std::max<std::int64_t>(0, charged - statistic("active_file") - statistic("inactive_file"));

  // Past memory.high a process is not killed, but it is throttled until it is of no use.
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    tighten(memory, read_number(cgroup / name), used);
  }
  tighten(memory, number_after(statistics, "hierarchical_memory_limit"), used);  // Covers unmounted ancestors.
}

HostMemory physical_memory(const fs::path& root) {
  const Words meminfo = read_words(root / "proc/meminfo");
  const auto total = number_after(meminfo, "MemTotal:");
  const auto available = number_after(meminfo, "MemAvailable:");
  if (total && available) return {*total * kKibibyte, *available * kKibibyte};
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  return {sysconf(_SC_PHYS_PAGES) * page, sysconf(_SC_AVPHYS_PAGES) * page};
}

}  // namespace

std::optional<double> read_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const fs::path& cgroup : cgroup_folders(root, "cpu")) {
    if (const auto quota = cpu_quota_of(cgroup)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

HostMemory read_memory(const fs::path& root, std::optional<std::int64_t> address_space) {
  HostMemory memory = physical_memory(root);
  for (const fs::path& cgroup : cgroup_folders(root, "memory")) tighten_to_cgroup(memory, cgroup);
  const std::int64_t mapped = number_after(read_words(root / "proc/self/status"), "VmSize:").value_or(0) * kKibibyte;
  tighten(memory, address_space, mapped);
  return memory;
}

}  // namespace outrider
