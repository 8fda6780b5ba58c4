#pragma once

namespace outrider::cpu {

// Divides a product among threads. A thread's own run of tasks lies in the panels that it packed, and so on its memory
// node.
class LinearTasks {
 public:
  struct Shape {
    int panels;
    int panel_width;
    int rows;
    int tile_rows;
  };

  struct Task {
    int first_panel;
    int panels;  // May be none.
    int panel_stride;
    int first_row;
    int rows;

    int panel(int index) const { return first_panel + index * panel_stride; }
  };

  // For one of so many `products` that share a job.
  LinearTasks(const Shape& shape, int threads, int products = 1);

  int size() const { return spans_ * bands_; }
  Task operator[](int index) const;

 private:
  Shape shape_;
  int runs_;
  int span_ = 0;  // The most panels of a task.
  int spans_ = 0;
  int band_ = 0;  // The most rows of a task.
  int bands_ = 1;
};

}  // namespace outrider::cpu
