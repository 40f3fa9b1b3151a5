// The processes of a slice share one budget, however they start, stop and end.

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <future>
#include <list>
#include <set>
#include <thread>

#include "sim/install.h"
#include "tests/shim/ways.h"

namespace gpuslice::shim_test {
namespace {

using Processes = InSlice;

// For each size that it is sent, until 0: allocates and frees that much, and sends the result.
void TrySizes(Driver& p, Channel& test) {
  StartContext(p);
  test.Signal();
  while (const auto size = test.Receive<Bytes>()) {
    CUdeviceptr address = 0;
    CUresult result = p.cuMemAlloc(&address, size);
    if (result == CUDA_SUCCESS) result = p.cuMemFree(address);
    test.Send(result);
  }
}

class Sibling : public Peer {
 public:
  Sibling() : Peer(Shim(), TrySizes) { Wait(); }

  CUresult Try(Bytes size) {
    Send(size);
    return Receive<CUresult>();
  }
  void End() { Send(Bytes{0}); }
};

// The sockets and memfds that this process has open, by the kernel's names for them.
std::set<std::string> Connections() {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string name = std::filesystem::read_symlink(entry, closed);
    if (name.starts_with("socket:") || name.starts_with("/memfd:")) names.insert(name);
  }
  return names;
}

int StatusOf(pid_t child) {
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

TEST_F(Processes, TheSecondToWantSixtyPercentIsRefused) {
  Sibling sibling;
  const Bytes size = RoundDown(Total() * 6 / 10, kPage);
  const CUdeviceptr ours = Allocate(size);
  EXPECT_EQ(sibling.Try(size), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(d.cuMemFree(ours));
  EXPECT_OK(sibling.Try(size));
  sibling.End();
}

TEST_F(Processes, WhatOneFreesInAnyWayAnotherCanHaveAtOnce) {
  Sibling sibling;
  const Bytes size = RoundDown(Free() - Tolerance(), 256_MiB);
  for (const Way& way : Ways()) {
    if (way.why_only_simulated != nullptr && !Simulated()) continue;
    const Holding holding = way.take(size);
    ASSERT_OK(holding.result) << way.name;
    holding.release();
    EXPECT_OK(sibling.Try(size)) << way.name;
  }
  sibling.End();
}

TEST_F(Processes, MemoryOnItsWayBackFromABusyOneIsWaitedFor) {
  Peer busy(d, [](Driver& p, Channel& test) {
    CUcontext its = StartContext(p);
    const CUdeviceptr keeps_the_page = Allocate(1);
    const std::jthread thread([&](const std::stop_token& stop) {
      EXPECT_OK(p.cuCtxSetCurrent(its));
      while (!stop.stop_requested()) EXPECT_OK(p.cuMemFree(Allocate(1)));
      EXPECT_OK(p.cuMemFree(keeps_the_page));
    });
    test.Signal();
    for (auto size = test.Receive<Bytes>(); size > 0; size = test.Receive<Bytes>()) {
      EXPECT_OK(p.cuMemFree(Allocate(size)));
      test.Signal();
    }
  });
  busy.Wait();
  const Bytes size = RoundDown(Free() * 3 / 4, kPage);
  const int rounds = Simulated() && UsesArena() ? 100 : 5;
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    busy.Send(size);
    busy.Wait();
    EXPECT_OK(d.cuMemFree(Allocate(size)));
  }
  busy.Send(Bytes{0});
}

TEST_F(Processes, TheRestOfAChunkThatCouldNotBeCutComesBackWithItsLastBlock) {
  SKIP_UNLESS(Simulated(), "only the simulator fails on request");
  Sibling sibling;
  const Bytes free = RoundDown(Free(), kPage);
  sim::Control control(DriverDir());
  const CUdeviceptr most = Allocate(free - 512_MiB);
  control.Fail({.function = "cuMemCreate",
                .result = CUDA_ERROR_OUT_OF_MEMORY,
                .times = 1000,
                .program = "gpuslice-agent"});
  EXPECT_OK(sibling.Try(130_MiB));
  control.ClearFaults();
  EXPECT_OK(d.cuMemFree(most));
  EXPECT_OK(d.cuMemFree(Allocate(free)));
  sibling.End();
}

// For each index into Ways() that it is sent, until -1: takes and frees 1 GiB in that way.
void FillCaches(Driver& p, Channel& test) {
  StartContext(p);
  test.Signal();
  for (auto way = test.Receive<int>(); way >= 0; way = test.Receive<int>()) {
    Ways()[way].take(1_GiB).release();
    test.Signal();
  }
}

bool AllThreadsAreStopped(pid_t pid) {
  const std::filesystem::directory_iterator threads("/proc/" + std::to_string(pid) + "/task");
  return std::all_of(begin(threads), end(threads), [](const std::filesystem::path& thread) {
    std::string stat;
    std::getline(std::ifstream(thread / "stat"), stat);
    return stat.find(") T ") != std::string::npos;
  });
}

TEST_F(Processes, AStoppedOneGivesBackItsCachesAndStaysStopped) {
  Peer sibling(d, FillCaches);
  sibling.Wait();
  for (const int way : {0, 2, 3}) {
    SCOPED_TRACE(Ways()[way].name);
    sibling.Send(way);
    sibling.Wait();
    int status = 0;
    ASSERT_EQ(kill(sibling.pid(), SIGSTOP), 0);
    ASSERT_EQ(waitpid(sibling.pid(), &status, WUNTRACED), sibling.pid());

    EXPECT_TRUE(FreeMemoryIsReal());
    EXPECT_TRUE(Eventually([&] { return AllThreadsAreStopped(sibling.pid()); }));
    EXPECT_EQ(waitpid(sibling.pid(), &status, WNOHANG | WCONTINUED | WUNTRACED), 0);
    ASSERT_EQ(kill(sibling.pid(), SIGCONT), 0);
  }
  sibling.Send(-1);
}

TEST_F(Processes, OneThatADebuggerHoldsBlocksNobody) {
  Sibling sibling;
  const Bytes free = RoundDown(Free() - Tolerance(), kPage);
  EXPECT_OK(sibling.Try(1_GiB));
  std::promise<int> attached;
  std::promise<void> done;
  std::jthread debugger([&] {
    int error = 0;
    for (const auto& task :
         std::filesystem::directory_iterator("/proc/" + std::to_string(sibling.pid()) + "/task")) {
      const pid_t thread = std::stoi(task.path().filename());
      if (ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0 ||
          ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr) != 0 ||
          waitpid(thread, nullptr, __WALL) < 0) {
        error = errno;
      }
    }
    attached.set_value(error);
    done.get_future().wait();
  });
  const int error = attached.get_future().get();
  if (error == 0) {
    EXPECT_OK(d.cuMemFree(Allocate(free - 1_GiB)));
    // It can't give back what it has cached, so that is refused rather than waited for.
    EXPECT_EQ(Ways()[0].take(free).result, CUDA_ERROR_OUT_OF_MEMORY);
  }
  done.set_value();
  debugger.join();
  EXPECT_OK(sibling.Try(kPage));
  EXPECT_TRUE(Eventually([] { return static_cast<bool>(FreeMemoryIsReal()); }));
  sibling.End();
  SKIP_UNLESS(error == 0, "this process may not trace its child");
}

TEST_F(Processes, OneKilledInTheMiddleOfAllocatingLeavesNothing) {
  const Bytes free = RoundDown(Free() - Tolerance(), kPage);
  for (int rounds = 1; rounds <= 3; ++rounds) {
    Peer victim(d, [](Driver& p, Channel& test) {
      StartContext(p);
      for (Bytes size = 512_MiB;; size = 512_MiB + (size + 34_MiB) % 512_MiB) {
        const CUdeviceptr address = Allocate(size);
        const Handle handle = Create(p, size);
        test.Signal();
        p.cuMemRelease(handle);
        p.cuMemFree(address);
      }
    });
    for (int i = 0; i < rounds * rounds; ++i) victim.Wait();
    victim.Kill();
    EXPECT_OK(d.cuMemFree(Allocate(free)));
  }
}

TEST_F(Processes, ManyThatStartTogetherAreEachCharged) {
  const Bytes count = std::min<Bytes>(Free() / (baseline + 64_MiB), 24);
  std::list<Peer> peers;
  for (int i = 0; i < count; ++i) peers.emplace_back(d, TrySizes);
  for (Peer& peer : peers) peer.Wait();
  Bytes contexts = 0;
  for (const Peer& peer : peers) {
    const Bytes own = ProcessMemory(d, peer.pid()).value_or(0);
    EXPECT_GT(own, 0);
    contexts += own;
  }
  EXPECT_TRUE(Charged(contexts));
  for (Peer& peer : peers) peer.Send(Bytes{0});
}

TEST_F(Processes, AChildForkedBeforeInitHasItsOwnConnection) {
  Peer(d, [](Driver& p, Channel&) {
    const pid_t child = fork();
    StartContext(p);
    const Bytes before = ProcessMemory(p).value_or(0);
    Allocate(child == 0 ? 512_MiB : 256_MiB);
    EXPECT_NEAR(ProcessMemory(p).value_or(0) - before, child == 0 ? 512_MiB : 256_MiB, Tolerance());
    if (child == 0) _exit(HasFailure() ? 1 : 0);
    EXPECT_EQ(StatusOf(child), 0);
  });
}

TEST_F(Processes, AChildForkedAfterInitNeitherUsesNorHoldsItsParentsConnection) {
  Peer(d, [](Driver& p, Channel&) {
    EXPECT_OK(BEHIND_SHIM(cuInit)(0));
    const std::set<std::string> not_the_shims = Connections();
    EXPECT_OK(p.cuInit(0));
    std::vector<std::string> shims;
    std::ranges::set_difference(Connections(), not_the_shims, std::back_inserter(shims));
    EXPECT_FALSE(shims.empty());
    StartContext(p);
    EXPECT_OK(p.cuMemFree(Allocate(4_MiB)));

    const pid_t child = fork();
    if (child == 0) {
      CUdeviceptr address = 0;
      EXPECT_EQ(p.cuMemAlloc(&address, 4_MiB), CUDA_ERROR_NOT_INITIALIZED);
      for (const std::string& name : shims) EXPECT_FALSE(Connections().contains(name)) << name;
      _exit(HasFailure() ? 1 : 0);
    }
    EXPECT_EQ(StatusOf(child), 0);
    EXPECT_TRUE(FreeMemoryIsReal());
  });
}

TEST_F(Processes, ExecGivesEverythingBack) {
  Peer peer(d, [](Driver& p, Channel& test) {
    StartContext(p);
    Allocate(1_GiB);
    Create(p, 512_MiB);
    test.Signal();
    execlp("cat", "cat", nullptr);  // It reads the test's channel, and so lives as long.
    ADD_FAILURE() << "there is no cat";
  });
  peer.Wait();
  EXPECT_TRUE(Charged(0));
  EXPECT_TRUE(FreeMemoryIsReal());
}

}  // namespace
}  // namespace gpuslice::shim_test
