#pragma once

// Programs that compete for the GPU's time: a hog, one of many streams and a server.

#include <algorithm>
#include <array>
#include <thread>

#include "calls.h"

namespace bench {

// A fixed amount of work, unlike a wait on the clock, which would also pass during another's turn.
__global__ void Spin(int steps, float* never) {
  float x = threadIdx.x;
  for (int i = 0; i < steps; ++i) x = fmaf(x, 0.999F, 1.F);
  if (x < 0) *never = x;
}

// Launches a kernel that takes about that long on an H200. Unless it is to `fill` the GPU, others
// can run beside it at full speed.
inline void LaunchSpin(cudaStream_t stream, double microseconds, bool fill = false) {
  const int steps = static_cast<int>(microseconds * 430) / (fill ? 4 : 1);
  Spin<<<132 * (fill ? 16 : 1), 128, 0, stream>>>(steps, nullptr);
  Check(cudaGetLastError());
}

inline cudaStream_t BusyStream() {
  static const cudaStream_t stream = [] {
    cudaStream_t made = nullptr;
    Check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    LaunchSpin(made, 1);
    Check(cudaStreamSynchronize(made));
    return made;
  }();
  return stream;
}

inline cudaGraphExec_t GraphOfSpins(cudaStream_t stream, int kernels, double microseconds,
                                    bool fill) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < kernels; ++i) LaunchSpin(stream, microseconds, fill);
  Check(cudaStreamEndCapture(stream, &graph));
  Check(cudaGraphInstantiate(&executable, graph));
  return executable;
}

inline void SleepUntil(double time) {
  std::this_thread::sleep_for(std::chrono::duration<double>(time - Now()));
}

// Keeps 32 kernels queued, in batches between two events. Returns the kernels that ended in each
// second from `start` on, and the seconds that all have run. Events also count a wait for a turn,
// so that is the shortest time of a batch, times their number.
inline Samples Hog(double start, double seconds, double microseconds, int batch, bool as_graph) {
  const cudaStream_t stream = BusyStream();
  auto launch = [&] {
    for (int i = 0; i < batch; ++i) LaunchSpin(stream, microseconds);
  };
  const cudaGraphExec_t executable =
      as_graph ? GraphOfSpins(stream, batch, microseconds, /*fill=*/false) : nullptr;
  std::vector<std::array<cudaEvent_t, 2>> pairs(32 / batch);
  for (auto& pair : pairs) {
    for (cudaEvent_t& event : pair) Check(cudaEventCreate(&event));
  }
  if (Now() > start) throw std::runtime_error("the hog was late");
  SleepUntil(start - 0.1);
  double done = 0;
  double shortest = seconds;
  size_t ended = 0;
  for (size_t queued = 0; ended < queued || queued == 0;) {
    for (; queued < ended + pairs.size() && Now() < start + seconds; ++queued) {
      Check(cudaEventRecord(pairs[queued % pairs.size()][0], stream));
      as_graph ? Check(cudaGraphLaunch(executable, stream)) : launch();
      Check(cudaEventRecord(pairs[queued % pairs.size()][1], stream));
    }
    const auto [before, after] = pairs[ended++ % pairs.size()];
    float milliseconds = 0;
    Check(cudaEventSynchronize(after));
    Check(cudaEventElapsedTime(&milliseconds, before, after));
    shortest = std::min(shortest, milliseconds / 1e3);
    if (const double now = Now(); now >= start && now < start + seconds) done += batch;
  }
  return {done / seconds, shortest * ended};
}

// Each round puts `burst` kernels in each of its streams in turn, four times. If `graph_kernels`
// isn't 0, a graph of that many runs beside them. Returns the rounds a second.
inline Samples Rounds(double start, double seconds, int stream_count, int burst,
                      int graph_kernels) {
  const cudaStream_t graph_stream = BusyStream();
  std::vector<cudaStream_t> streams(stream_count);
  for (cudaStream_t& stream : streams)
    Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const cudaGraphExec_t graph =
      graph_kernels > 0 ? GraphOfSpins(graph_stream, graph_kernels, 1000, /*fill=*/true) : nullptr;
  auto round = [&] {
    if (graph != nullptr) Check(cudaGraphLaunch(graph, graph_stream));
    for (int i = 0; i < 4 * stream_count * burst; ++i)
      LaunchSpin(streams[i / burst % stream_count], 300, /*fill=*/true);
    Check(cudaDeviceSynchronize());
  };
  SleepUntil(start);
  while (Now() < start + seconds / 4) round();
  const double begun = Now();
  int rounds = 0;
  for (; rounds == 0 || Now() < start + seconds; ++rounds) round();
  const double rate = rounds / (Now() - begun);
  for (const cudaStream_t stream : streams) Check(cudaStreamDestroy(stream));
  return {rate};
}

// Sends 100 small kernels every 10 ms, and returns the milliseconds of each request.
inline Samples Serve(double start, double seconds) {
  const cudaStream_t stream = BusyStream();
  Samples samples;
  for (double due = start; due < start + seconds && Now() < start + seconds; due += 0.01) {
    SleepUntil(due);
    const double begun = Now();
    for (int i = 0; i < 100; ++i) LaunchSpin(stream, 29);
    Check(cudaStreamSynchronize(stream));
    samples.push_back((Now() - begun) * 1e3);
  }
  return samples;
}

}  // namespace bench
