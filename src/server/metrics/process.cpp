#include "server/metrics/process.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "server/metrics/scrape.h"

namespace outrider::server {
namespace {

const std::time_t kStartTime = std::time(nullptr);

// Since Linux 6.2 the folder's size is the count, which spares a walk over every client.
std::int64_t open_files() {
  constexpr const char* kFolder = "/proc/self/fd";
  if (struct stat folder{}; stat(kFolder, &folder) == 0 && folder.st_size > 0) {
    return folder.st_size;
  }
  std::error_code ignored;
  return std::distance(std::filesystem::directory_iterator(kFolder, ignored), {});
}

}  // namespace

std::string scrape_process() {
  Scrape out("process_");
  out.counter("cpu_seconds_total", "User and system time.", static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  out.gauge("start_time_seconds", "When the process started, in Unix time.", kStartTime);
  std::int64_t virtual_pages = 0;
  std::int64_t resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages) {
    out.gauge("virtual_memory_bytes", "Address space in use.", virtual_pages * sysconf(_SC_PAGESIZE));
    out.gauge("resident_memory_bytes", "Memory in use.", resident_pages * sysconf(_SC_PAGESIZE));
    out.gauge("open_fds", "Open file descriptors.", open_files());
  }
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    out.gauge("max_fds", "The limit on open file descriptors.", files.rlim_cur);
  }
  return out.text();
}

}  // namespace outrider::server
