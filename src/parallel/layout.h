#pragma once

namespace outrider::parallel {

// How devices share the work. A replica's ranks are numbered stage by stage.
struct Layout {
  int tensor = 1;  // The ranks that divide each layer of a stage.
  int stages = 1;
  int replicas = 1;
  bool divides_experts = false;  // Whether each rank has some experts whole, rather than a part of every one.

  int ranks() const { return tensor * stages; }
};

}  // namespace outrider::parallel
