#pragma once

#include "outrider/engine.h"

namespace outrider::server {

class Metrics;

// The rates of the last ten seconds, for the metrics and as a line of the log. An idle server logs none.
class StatsLog {
 public:
  StatsLog(Metrics& metrics, bool writes_line) : metrics_(metrics), writes_line_(writes_line) {}

  // Does nothing until the ten seconds are over.
  void update(const EngineStats& stats);

 private:
  Metrics& metrics_;
  bool writes_line_;
  EngineStats last_;
  Clock::time_point last_time_ = Clock::now();
};

}  // namespace outrider::server
