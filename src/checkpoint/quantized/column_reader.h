#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/host_tensor.h"

namespace outrider {

// Reads the columns of matrices that are stored with the outputs along their rows, as GPTQ's and AWQ's are. A few
// columns at a time would take a call to the system for every few bytes, so they are read in wide bands, and a band is
// kept until its last column has been asked for. Several threads may use it at once.
class ColumnReader {
 public:
  // Copies `count` columns of a two-dimensional tensor, each into consecutive bytes. It tells tensors by their names.
  void read(const HostTensor& matrix, std::int64_t first, std::int64_t count, std::byte* target);

 private:
  struct Band {
    std::string name;
    std::int64_t first = 0;
    std::shared_ptr<const HostTensor> columns;
  };

  std::shared_ptr<const HostTensor> band(const HostTensor& matrix, std::int64_t first, std::int64_t width,
                                         bool is_last_use);

  std::mutex mutex_;
  std::list<Band> bands_;  // The newest first.
};

}  // namespace outrider
