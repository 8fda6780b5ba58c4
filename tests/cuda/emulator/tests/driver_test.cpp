// Streams, graphs, profiles and NCCL.
#include <nccl.h>

#include <fstream>
#include <thread>

#include "fixture.h"

namespace {

cudaStream_t make_stream() {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  return stream;
}

int* make_pinned(int value) {
  int* pinned = nullptr;
  EXPECT_EQ(cudaMallocHost(&pinned, sizeof(int)), cudaSuccess);
  *pinned = value;
  return pinned;
}

cudaError_t add(int* total, int term, cudaStream_t stream) {
  return launch({1, 1, 0, stream}, [=] { *total += term; });
}

cudaGraph_t capture_additions(int* total, const std::vector<int>& terms, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  for (const int term : terms) add(total, term, stream);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  return graph;
}

TEST_F(Emulator, HostCodeCannotReadDeviceMemory) {
  const volatile int* data = upload<int>({1});
  cudaDeviceSynchronize();
  EXPECT_DEATH(static_cast<void>(*data + 0), "host code touched device memory");
}

TEST_F(Emulator, ReadsPinnedMemoryLateAndPageableMemoryAtOnce) {
  cudaStream_t stream = make_stream();
  int* data = allocate<int>(2);
  int* pinned = make_pinned(1);
  int pageable = 1;
  cudaMemcpyAsync(data, pinned, sizeof(int), cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(data + 1, &pageable, sizeof(int), cudaMemcpyHostToDevice, stream);
  *pinned = pageable = 2;
  EXPECT_EQ(download(data, 2), (std::vector{-1, -1})) << "The default stream does not wait for this one";
  cudaStreamSynchronize(stream);
  EXPECT_EQ(download(data, 2), (std::vector{2, 1}));
}

TEST_F(Emulator, EventsOrderStreams) {
  cudaStream_t first = make_stream();
  cudaStream_t second = make_stream();
  int* total = make_pinned(0);
  cudaEvent_t event = nullptr;
  cudaEventCreate(&event);
  add(total, 1, first);
  cudaEventRecord(event, first);
  add(total, 10, first);
  cudaStreamWaitEvent(second, event);
  EXPECT_EQ(*total, 0);
  cudaStreamSynchronize(second);
  EXPECT_EQ(*total, 1);
}

TEST_F(Emulator, RefusesWrongCopies) {
  int* data = allocate<int>(1);
  int host[2] = {};
  EXPECT_TRUE(fails(cudaErrorInvalidValue, "one allocation",
                    [&] { return cudaMemcpy(data, host, 8, cudaMemcpyHostToDevice); }));
  EXPECT_TRUE(
      fails(cudaErrorInvalidValue, "direction", [&] { return cudaMemcpy(data, host, 4, cudaMemcpyDeviceToHost); }));
}

TEST_F(Emulator, GraphsReplayAndUpdate) {
  cudaStream_t stream = make_stream();
  int* total = make_pinned(0);
  cudaGraphExec_t executable = nullptr;
  cudaGraphExecUpdateResultInfo info;
  ASSERT_EQ(cudaGraphInstantiate(&executable, capture_additions(total, {1, 2}, stream)), cudaSuccess);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(cudaGraphExecUpdate(executable, capture_additions(total, {10, 20}, stream), &info), cudaSuccess);
  EXPECT_EQ(cudaGraphExecUpdate(executable, capture_additions(total, {100}, stream), &info),
            cudaErrorGraphExecUpdateFailure);
  cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(*total, 33);
}

TEST_F(Emulator, AChildGraphIsReplacedOnlyByItsLike) {
  cudaStream_t stream = make_stream();
  int* total = make_pinned(0);
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaGraphCreate(&graph, 0);
  cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, capture_additions(total, {1, 2}, stream));
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph), cudaSuccess);
  const auto replace = [&](const std::vector<int>& terms) {
    return cudaGraphExecChildGraphNodeSetParams(executable, node, capture_additions(total, terms, stream));
  };
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(replace({10, 20}), cudaSuccess);
  EXPECT_TRUE(fails(cudaErrorInvalidValue, "topology", [&] { return replace({100}); }));
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(*total, 33);
}

TEST_F(Emulator, UnsafeCallsSpoilACapture) {
  cudaStream_t stream = make_stream();
  const auto spoils = [&](cudaStreamCaptureMode mode, auto call) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream, mode);
    call();
    return cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated;
  };
  void* pointer = nullptr;
  const auto allocate_here = [&] { cudaMalloc(&pointer, 1); };
  const auto allocate_elsewhere = [&] { std::thread(allocate_here).join(); };
  EXPECT_TRUE(spoils(cudaStreamCaptureModeRelaxed, [&] { cudaStreamSynchronize(stream); }));
  EXPECT_TRUE(spoils(cudaStreamCaptureModeThreadLocal, allocate_here));
  EXPECT_FALSE(spoils(cudaStreamCaptureModeThreadLocal, allocate_elsewhere));
  EXPECT_TRUE(spoils(cudaStreamCaptureModeGlobal, allocate_elsewhere));
}

TEST_F(Emulator, ExtrasFailOnVirtualAndFailingGpus) {
  restart_with("OUTRIDER_EMULATED_GPUS", "2");
  for (const std::string profile : {"vgpu", "failing"}) {
    restart_with("OUTRIDER_EMULATED_PROFILE", profile);
    void* pointer = nullptr;
    int is_offered = 0;
    ncclComm_t communicator = nullptr;
    ncclUniqueId id;
    cudaDeviceGetAttribute(&is_offered, cudaDevAttrManagedMemory, 0);
    ncclGetUniqueId(&id);
    EXPECT_EQ(is_offered, profile == "failing");
    EXPECT_EQ(cudaMallocManaged(&pointer, 1), cudaErrorNotSupported);
    EXPECT_EQ(cudaMallocAsync(&pointer, 1, nullptr), cudaErrorNotSupported);
    EXPECT_EQ(cudaDeviceEnablePeerAccess(1, 0), cudaErrorNotSupported);
    EXPECT_EQ(ncclCommInitRank(&communicator, 1, id, 0), ncclUnhandledCudaError);
    EXPECT_EQ(cudaMallocHost(&pointer, 1), profile == "vgpu" ? cudaSuccess : cudaErrorNotSupported);
    EXPECT_EQ(cudaMalloc(&pointer, 1), cudaSuccess);
  }
}

TEST_F(Emulator, CountsTheGpusThatAreVisible) {
  restart_with("OUTRIDER_EMULATED_GPUS", "4");
  const auto count_with = [&](const char* name, const char* value) {
    restart_with(name, value);
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    return error == cudaSuccess ? count : -error;
  };
  EXPECT_EQ(count_with("CUDA_VISIBLE_DEVICES", ""), -cudaErrorNoDevice);
  EXPECT_EQ(count_with("CUDA_VISIBLE_DEVICES", "0,2,-1,1"), 2);
  EXPECT_EQ(count_with("OUTRIDER_EMULATED_PROFILE", "no-gpu"), -cudaErrorNoDevice);
  EXPECT_EQ(count_with("OUTRIDER_EMULATED_PROFILE", "no-driver"), -cudaErrorInsufficientDriver);
}

TEST_F(Emulator, RunsOutOfMemory) {
  restart_with("OUTRIDER_EMULATED_MEMORY", "4096");
  void* pointer = allocate<char>(4096);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
  cudaFree(pointer);
  EXPECT_EQ(cudaMalloc(&more, 1), cudaSuccess);
  restart_with("OUTRIDER_EMULATED_PROFILE", "oom");
  EXPECT_EQ(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
}

TEST_F(Emulator, FaultsOnRequestAndReportsCounts) {
  const std::string path = testing::TempDir() + "cuda_emulator_report_" + std::to_string(getpid());
  restart_with("OUTRIDER_EMULATED_REPORT", path);
  restart_with("OUTRIDER_EMULATED_FAULT_AFTER", "1");
  int* total = make_pinned(0);
  add(total, 1, nullptr);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  std::string report;
  std::getline(std::ifstream(path), report);
  EXPECT_NE(report.find(R"("synchronizations": 1,)"), std::string::npos) << report;
  EXPECT_TRUE(fails(cudaErrorLaunchFailure, "FAULT_AFTER", [&] { return add(total, 1, nullptr); }));
  restart_with("OUTRIDER_EMULATED_REPORT", "");
  std::remove(path.c_str());
}

TEST_F(Emulator, NcclPassesDataAroundARingInStreamOrder) {
  constexpr int kRanks = 4;
  restart_with("OUTRIDER_EMULATED_GPUS", std::to_string(kRanks));
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto run_rank = [&](int rank) {
    cudaSetDevice(rank);
    ncclComm_t communicator = nullptr;
    ASSERT_EQ(ncclCommInitRank(&communicator, kRanks, id, rank), ncclSuccess);
    int* data = upload<int>({rank, 0});
    add(data, 10, nullptr);
    ncclGroupStart();
    ncclSend(data, sizeof(int), ncclInt8, (rank + 1) % kRanks, communicator, nullptr);
    ncclRecv(data + 1, sizeof(int), ncclInt8, (rank + kRanks - 1) % kRanks, communicator, nullptr);
    EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
    EXPECT_EQ(download(data, 2)[1], 10 + (rank + kRanks - 1) % kRanks);
    EXPECT_EQ(ncclCommDestroy(communicator), ncclSuccess);
  };
  std::vector<std::jthread> ranks;
  for (int rank = 0; rank < kRanks; ++rank) ranks.emplace_back(run_rank, rank);
}

TEST_F(Emulator, NcclWaitsForAMissingSenderUntilAborted) {
  ncclUniqueId id;
  ncclComm_t communicator = nullptr;
  EXPECT_EQ(ncclCommInitRank(&communicator, 2, {}, 1), ncclInvalidArgument) << "Nobody here made this id";
  ncclGetUniqueId(&id);
  ASSERT_EQ(ncclCommInitRank(&communicator, 1, id, 0), ncclSuccess);
  ncclRecv(allocate<char>(1), 1, ncclInt8, 0, communicator, nullptr);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  ncclCommAbort(communicator);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaSuccess);
}

}  // namespace
