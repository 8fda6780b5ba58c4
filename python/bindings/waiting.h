#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <thread>
#include <type_traits>
#include <utility>

namespace outrider::python {

// Before 3.14, Python unwinds a daemon thread that asks for the GIL during exit, which C++ frames do not survive. So
// the thread is parked instead, as later releases do.
inline void take_gil_back(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) pause();
  }
}

template <typename Work>
std::invoke_result_t<Work> without_gil(Work work) {
  std::packaged_task<std::invoke_result_t<Work>()> task(std::move(work));
  auto result = task.get_future();
  PyThreadState* state = PyEval_SaveThread();
  task();
  take_gil_back(state);
  return result.get();
}

// For work that can take minutes. After Ctrl-C it goes on unheeded, so it must own all that it uses.
template <typename Work>
std::invoke_result_t<Work> interruptibly(Work work) {
  std::packaged_task<std::invoke_result_t<Work>()> task(std::move(work));
  auto result = task.get_future();
  std::thread worker(std::move(task));
  while (without_gil([&] { return result.wait_for(std::chrono::milliseconds(100)); }) != std::future_status::ready) {
    if (PyErr_CheckSignals() == 0) continue;
    worker.detach();
    throw nanobind::python_error();
  }
  worker.join();
  return result.get();
}

}  // namespace outrider::python
