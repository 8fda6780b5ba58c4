#pragma once

#include "outrider/engine.h"

namespace outrider::server {

// The periodic line of statistics. An idle server logs none.
class StatsLog {
 public:
  // Logs the rates since the last call.
  void update(const EngineStats& stats);

 private:
  EngineStats last_;
  Clock::time_point last_time_ = Clock::now();
};

}  // namespace outrider::server
