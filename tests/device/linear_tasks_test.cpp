#include "device/cpu/linear_tasks.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace outrider::cpu {
namespace {

constexpr int kWidestPanel = 64;
constexpr int kTileRows = 6;

// The share of the threads' time that is work, if each task goes to the first thread that is free.
double busy_share(int outputs, int rows, int threads, int products) {
  const LinearTasks tasks({outputs / kWidestPanel, kWidestPanel, rows, kTileRows}, threads, products);
  std::vector<int> loads(threads);
  for (int index = 0; index < products * tasks.size(); ++index) {
    const LinearTasks::Task task = tasks[index % tasks.size()];
    *std::ranges::min_element(loads) += task.panels * task.rows;
  }
  return 1.0 * products * rows * outputs / kWidestPanel / threads / std::ranges::max(loads);
}

TEST(LinearTasks, CoverEachRowOfEachPanelOnce) {
  for (const int panels : {1, 2, 7, 64, 95, 449}) {
    for (const int rows : {1, 2, 3, 16, 37, 130}) {
      for (const int threads : {1, 2, 3, 96}) {
        const LinearTasks tasks({panels, 16, rows, kTileRows}, threads, 1 + panels % 3);
        std::vector<int> visits(std::size_t{1} * panels * rows);
        for (int index = 0; index < tasks.size(); ++index) {
          const LinearTasks::Task task = tasks[index];
          for (int i = 0; i < task.panels * task.rows; ++i)
            ++visits.at(task.panel(i / task.rows) * rows + task.first_row + i % task.rows);
        }
        EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits)) << panels << " " << rows << " " << threads;
      }
    }
  }
}

TEST(LinearTasks, EachHalfOfTheThreadsKeepsToItsHalfOfThePanels) {
  constexpr int kPanels = 2004;
  for (const int rows : {1, 16, 512}) {
    const LinearTasks tasks({kPanels, kWidestPanel, rows, kTileRows}, 96);
    for (int index = 0; index < tasks.size(); ++index) {
      for (int i = 0; i < tasks[index].panels; ++i)
        ASSERT_EQ(tasks[index].panel(i) < kPanels / 2, index < tasks.size() / 2) << rows;
    }
  }
}

// docs/performance.md has the shares that it prints.
TEST(LinearTasks, FillNinetySixThreads) {
  struct Product {
    int inputs;
    int outputs;
    int experts = 1;
  };
  const std::vector<Product> llama_8b{{4096, 6144}, {4096, 4096}, {4096, 28672}, {14336, 4096}};
  const std::vector<Product> qwen_30b{{2048, 5120}, {4096, 2048}, {2048, 128}, {2048, 1536, 128}, {768, 2048, 128}};
  constexpr int kChosen = 8;
  for (const auto& layer : {llama_8b, qwen_30b}) {
    for (const int rows : {1, 16, 64, 512}) {
      double work = 0;
      double time = 0;
      for (const auto& [inputs, outputs, experts] : layer) {
        const int choices = experts > 1 ? rows * kChosen : rows;
        const int products = std::min(experts, choices);
        const double own = 1.0 * inputs * outputs * choices;
        work += own;
        time += own / busy_share(outputs, choices / products, 96, products);
      }
      fmt::print("{} inputs, {} rows: {:.0f}% busy\n", layer.front().inputs, rows, 100 * work / time);
      EXPECT_GT(work / time, rows > 16 ? 0.8 : 0.55);
    }
  }
}

}  // namespace
}  // namespace outrider::cpu
