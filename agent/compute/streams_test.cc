// Turns for programs of several streams and processes, whose marks tell only a part of the truth.

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "agent/testing/gpu_model.h"

namespace gpuslice {
namespace {

using Programs = std::vector<GpuModel::Program>;
using testing::AllOf;
using testing::Ge;
using testing::Le;

GpuModel::Thread Hog(double kernel, size_t stream = 0) {
  return {.round = std::vector<GpuModel::Launch>(4, {stream, kernel}), .rounds_queued = 8};
}
Programs Hogs(size_t processes) { return Programs(processes, {.threads = {Hog(0.0012)}}); }

TEST(GpuModel, HasTheFiguresOfABareGpu) {
  GpuModel model(/*gated=*/false);
  const GpuModel::Slice& one = model.Add({}, Hogs(1));
  const GpuModel::Slice& three = model.Add({}, Hogs(3));
  model.Run(1);
  EXPECT_NEAR(one.done / (one.done + three.done), 0.25, 0.005);
  EXPECT_NEAR(one.done + three.done, 0.914, 0.005);
}

class StreamsProperty : public testing::TestWithParam<int> {
 protected:
  static constexpr double kSeconds = 8;

  double Between(double low, double high) {
    return low * std::pow(high / low, std::uniform_real_distribution()(random_));
  }
  double Kernel() { return Between(0.0003, 0.002); }
  double Graph() { return Between(0.008, 0.1); }

  // One thread that puts `burst` kernels in each stream in turn.
  GpuModel::Thread InTurn(size_t streams, size_t burst, double shortest, double longest) {
    GpuModel::Thread thread{.rounds_queued = 2};
    for (size_t i = 0; i < 8 * streams * burst; ++i)
      thread.round.push_back({i / burst % streams, Between(shortest, longest)});
    return thread;
  }

  // Both alone with a limit of 30%, and with a quarter of the memory beside a hog, the slice gets
  // 85% to 112% of its due. It is charged that due, and the hog what it did.
  static void ExpectToGet(const Programs& programs) {
    for (const bool limited : {true, false}) {
      SCOPED_TRACE(limited ? "with a limit" : "beside a hog");
      GpuModel model;
      const GpuModel::Slice& slice = model.Add({.limit = limited ? 0.3 : 1}, programs);
      const GpuModel::Slice& hog = model.Add({.weight = 3}, Hogs(limited ? 0 : 1));
      model.Run(2);
      const double done_before = slice.done;
      const double used_before = slice.contender.used;
      model.Run(kSeconds);
      const double due = (limited ? 0.3 : 0.25) * kSeconds;
      EXPECT_THAT((slice.done - done_before) / due, AllOf(Ge(0.85), Le(1.12)));
      EXPECT_NEAR((slice.contender.used - used_before) / due, 1, 0.1);
      EXPECT_NEAR(hog.contender.used, hog.done, 0.05 * hog.done);
    }
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

// Switching between its processes costs the small slice 9% of its time, which is 1.7 points.
TEST_P(StreamsProperty, ThreeProcessesPayOnlyForTheirOwnTime) {
  double part = 0;
  for (int i = 0; i < 8; ++i) {
    const GpuModel::Program program{.threads = {Hog(Between(0.001, 0.0014))}};
    GpuModel model;
    const GpuModel::Slice& large = model.Add({.weight = 3}, {program});
    const GpuModel::Slice& small = model.Add({}, Programs(3, program));
    model.Run(2);
    EXPECT_GT(large.done + small.done, 0.95 * 2);
    part += large.done / (large.done + small.done) / 8;
  }
  EXPECT_THAT(part, AllOf(Ge(0.74), Le(0.77)));
}

TEST_P(StreamsProperty, StreamsThatShareOneQueue) {
  for (const size_t burst : {1, 10})
    ExpectToGet({{.threads = {InTurn(2, burst, 0.0001, 0.004)}, .queues = 1}});
}

TEST_P(StreamsProperty, GraphsThatShareOneQueue) {
  const double graph = Between(0.004, 0.06);
  ExpectToGet({{.threads = {InTurn(2, 1, graph, graph)}, .queues = 1}});
}

TEST_P(StreamsProperty, MoreStreamsThanQueues) {
  ExpectToGet({{.threads = {InTurn(32, 1, 0.0002, 0.0005)}}});
  ExpectToGet({{.threads = {InTurn(16, 4, 0.0001, 0.004)}}});
  ExpectToGet({{.threads = {InTurn(32, 1, 0.0001, 0.004)}}});
}

TEST_P(StreamsProperty, ARareLongKernelInASharedQueue) {
  GpuModel::Thread thread = InTurn(2, 10, 0.0002, 0.001);
  thread.round.push_back({0, Between(0.01, 0.1)});
  ExpectToGet({{.threads = {thread}, .queues = 1}});
}

TEST_P(StreamsProperty, LongGraphsBesideShortKernels) {
  ExpectToGet({{.threads = {Hog(Graph()), Hog(Kernel(), 1)}}});
  ExpectToGet({{.threads = {Hog(Graph())}}, {.threads = {Hog(Kernel())}}});
  GpuModel::Thread step{.round = std::vector<GpuModel::Launch>(30, {1, Kernel()})};
  step.round.insert(step.round.begin(), {0, Graph()});
  ExpectToGet({{.threads = {step}}});
}

TEST_P(StreamsProperty, GraphsOfManyLengthsBesideShortKernels) {
  GpuModel::Thread graphs{.rounds_queued = 2};
  for (int i = 0; i < 50; ++i) graphs.round.push_back({0, Between(0.002, 0.1)});
  ExpectToGet({{.threads = {graphs, Hog(Kernel(), 1)}}});
}

TEST_P(StreamsProperty, ProcessesThatLaunchGraphs) {
  Programs programs(2 + GetParam() % 3);
  for (GpuModel::Program& program : programs)
    program.threads = {{.round = {{0, 0.0001}, {0, Graph()}, {0, 0.0001}}}};
  ExpectToGet(programs);
}

TEST_P(StreamsProperty, AKernelThatWaitsForOneBehindTheGate) {
  const GpuModel::Thread thread{
      .round = {{1, Kernel()}, {0, GpuModel::kUntilNextKernel}, {1, Kernel()}, {1, Kernel()}},
      .rounds_queued = 2};
  GpuModel model;
  const GpuModel::Slice& slice = model.Add({.limit = 0.3}, {{.threads = {thread}, .queues = 1}});
  model.Run(kSeconds);
  EXPECT_THAT(slice.done / kSeconds, AllOf(Ge(0.15), Le(0.33)));
}

// Those of several streams overlap, so one of them nearly always runs.
TEST_P(StreamsProperty, KernelsOfSecondsAreCountedAndPaidFor) {
  GpuModel::Program program{.threads = {Hog(Kernel())}};
  for (size_t stream = 1; stream <= 1U + GetParam() % 3; ++stream)
    program.threads.push_back(Hog(Between(1, 2), stream));
  GpuModel model;
  const GpuModel::Slice& slice = model.Add({.limit = 0.3}, {program});
  model.Run(400);
  EXPECT_NEAR(slice.done / 400, 0.3, 0.04);
  EXPECT_NEAR(slice.contender.used / slice.done, 1, 0.1);
}

TEST_P(StreamsProperty, AKernelThatNeverEndsIsCountedAndLeavesItsNeighbourMostOfItsShare) {
  GpuModel model;
  const GpuModel::Slice& slice = model.Add({}, {{.threads = {Hog(1000), Hog(Kernel(), 1)}}});
  const GpuModel::Slice& neighbour = model.Add({}, Hogs(1));
  model.Run(20);
  EXPECT_NEAR(slice.contender.used / slice.done, 1.08, 0.05);  // With the context switches.
  EXPECT_GT(neighbour.done / 20, 0.3);
}

INSTANTIATE_TEST_SUITE_P(Seeds, StreamsProperty, testing::Range(0, 6));

// Simpler programs, with closer bounds.
class SteadyStreamsProperty : public StreamsProperty {
 protected:
  // Two processes of a slice with a limit of 30% run graphs of these lengths, and one is often at
  // the gate while the other's still runs.
  static void ExpectLimitToHoldFor(double first, double second, double tolerance) {
    GpuModel model;
    const GpuModel::Slice& slice =
        model.Add({.limit = 0.3}, {{.threads = {Hog(first)}}, {.threads = {Hog(second)}}});
    model.Run(60);
    const double busy = slice.done + slice.switching;
    EXPECT_NEAR(busy / 60, 0.3, 0.3 * tolerance);
    EXPECT_NEAR(slice.contender.used / busy, 1, tolerance);
  }
};

TEST_P(SteadyStreamsProperty, AStreamThatWaitsForItsOwnSlicesGateIsNotChargedForIt) {
  const double kernel = Between(0.0001, 0.001);
  const Programs programs = {{.threads = {InTurn(2, 1, kernel, kernel)}, .queues = 1}};
  GpuModel alone;
  const GpuModel::Slice& limited = alone.Add({.limit = 0.3}, programs);
  alone.Run(4);
  EXPECT_NEAR(limited.done / 4, 0.27, 0.04);

  GpuModel shared;
  const GpuModel::Slice& sharing = shared.Add({}, programs);
  const GpuModel::Slice& neighbour = shared.Add({}, Hogs(1));
  shared.Run(4);
  EXPECT_NEAR(sharing.done / 4, 0.48, 0.04);
  EXPECT_NEAR(neighbour.contender.used / neighbour.done, 1, 0.1);
}

TEST_P(SteadyStreamsProperty, LongGraphsOfTwoProcessesKeepToALimit) {
  const double first = Between(0.05, 0.2);
  ExpectLimitToHoldFor(first, Between(0.05, 0.2), 0.05);
}

TEST_P(SteadyStreamsProperty, LongGraphsBesideShortKernelsKeepToALimit) {
  const double graph = Between(1.0 / 128, 1);
  ExpectLimitToHoldFor(graph, Kernel(), 0.4);
}

INSTANTIATE_TEST_SUITE_P(Seeds, SteadyStreamsProperty, testing::Range(0, 12));

}  // namespace
}  // namespace gpuslice
