// The machine under many chunks, threads, users, namespaces, forks and kills.

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <thread>

#include "sim/test_machine.h"

namespace gpuslice::conformance {
namespace {

constexpr Bytes kChunk = 128_MiB;

bool SetFileLimit(rlim_t files) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = files;
  return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

// Takes and gives back memory in most of the ways there are.
void Churn(Driver& d, uint32_t stamp) {
  const UniqueFd fd = Carve(d, kChunk);
  const Mapping mapping(d, {Import(d, fd.get())}, kChunk);
  CUdeviceptr small = 0;
  CUdeviceptr pooled = 0;
  EXPECT_OK(d.cuMemAlloc(&small, 100 + stamp % 5000));
  EXPECT_OK(d.cuMemAllocAsync(&pooled, 40_MiB, nullptr));
  WriteWord(d, small, stamp);
  EXPECT_OK(d.cuMemcpyDtoD(pooled, small, 4));
  EXPECT_OK(d.cuMemcpyDtoD(mapping.base(), pooled, 4));
  EXPECT_EQ(ReadWord(d, mapping.base()), stamp);
  EXPECT_OK(d.cuMemFree(small));
  EXPECT_OK(d.cuMemFreeAsync(pooled, nullptr));
  EXPECT_OK(d.cuCtxSynchronize());
}

TEST(Scale, EightLargeCardsAsBareFdsStayExact) {
  if (!SetFileLimit(10'000)) GTEST_SKIP() << "it needs 10,000 open files";
  TestMachine m("8x141Gi");
  Start(m.d);
  std::vector<UniqueFd> chunks[8];
  for (int gpu = 0; gpu < 8; ++gpu) {
    for (UniqueFd fd; (fd = Carve(m.d, kChunk, gpu)).valid();) chunks[gpu].push_back(std::move(fd));
    EXPECT_EQ(chunks[gpu].size(), 141_GiB / kChunk - 1);
  }
  for (int round = 0; round < 800; ++round) {
    const int gpu = round % 8;
    chunks[gpu][round].Reset();
    if (round % 3 == 0) {
      ASSERT_EQ(FreeMemory(m.d, gpu), 2 * kChunk - 4_MiB);
    }
    chunks[gpu][round] = Carve(m.d, kChunk, gpu);
    ASSERT_TRUE(chunks[gpu][round].valid());
    ASSERT_FALSE(Carve(m.d, kChunk, gpu).valid());
    ASSERT_EQ(FreeMemory(m.d, gpu), kChunk - 4_MiB);
  }
  // More closes than inotify queues by default, with nobody reading.
  for (std::vector<UniqueFd>& card : chunks) card.clear();
  for (int i = 0; i < 5000; ++i) Carve(m.d, kPage, i % 2);
  for (int gpu = 0; gpu < 8; ++gpu) EXPECT_EQ(FreeMemory(m.d, gpu), 141_GiB - 4_MiB);
}

TEST(Scale, HandlesAndMappingsUseNoFds) {
  const TestMachine m("1x141Gi");
  const Peer peer(m.d, [](Driver& d, Channel&) {
    ASSERT_TRUE(SetFileLimit(64));
    StartContext(d);
    std::vector<Handle> handles(700);
    for (Handle& handle : handles) handle = Import(d, Carve(d, kChunk).get());
    const Mapping mapping(d, handles, kChunk);
    CUdeviceptr pointer = 0;
    for (int i = 0; i < 2000; ++i) {
      Create(d, kPage);
      ASSERT_OK(d.cuMemAlloc(&pointer, kPage));
    }
    EXPECT_OK(d.cuMemsetD8(mapping.base(), 0, 700 * kChunk));
    EXPECT_EQ(FreeMemory(d), 141_GiB - 522_MiB - 700 * kChunk - 4000 * kPage);
  });
}

TEST(Processes, ThreadsReturnEverything) {
  TestMachine m("1x8Gi");
  CUcontext context = StartContext(m.d);
  std::vector<std::jthread> threads(4);
  for (uint32_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([&, t] {
      EXPECT_OK(m.d.cuCtxSetCurrent(context));
      for (uint32_t i = 0; i < 100; ++i) {
        Churn(m.d, i * 997 + t);
        EXPECT_GE(ProcessMemory(m.d), 518_MiB);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(m.control.FreeMemory(0), 8_GiB - 522_MiB);
  EXPECT_EQ(ProcessMemory(m.d), 518_MiB);
}

TEST(Processes, AKillAtAnyPointLeaksNothing) {
  TestMachine m("1x8Gi");
  Start(m.d);
  const UniqueFd kept = Carve(m.d, 1_GiB);
  for (uint64_t calls = 1; calls < 100; ++calls) {
    const uint64_t target = m.control.Calls("") + calls;
    Peer victim(m.d, [](Driver& d, Channel&) {
      StartContext(d);
      const pid_t test = getppid();
      while (getppid() == test) Churn(d, 1);
    });
    while (m.control.Calls("") < target) std::this_thread::yield();
    victim.Kill();
    ASSERT_EQ(FreeMemory(m.d), 7_GiB - 4_MiB) << "after " << calls << " calls";
  }
  const std::filesystem::directory_iterator files(m.dir.path() / "machine/memory");
  EXPECT_EQ(std::distance(begin(files), end(files)), 2) << "cuInit's and `kept`";
}

TEST(Processes, AForkedChildKeepsNothingOfItsParents) {
  TestMachine m("1x8Gi");
  Peer parent(m.d, [](Driver& d, Channel& test) {
    StartContext(d);
    Create(d, 1_GiB);
    if (fork() == 0) {
      test.Send(d.cuInit(0));
      try {
        test.Wait();
        test.Signal();
      } catch (const std::exception&) {
        _exit(1);
      }
      _exit(0);
    }
    pause();
  });
  EXPECT_EQ(parent.Receive<CUresult>(), CUDA_ERROR_NOT_INITIALIZED);
  const pid_t pid = parent.pid();
  parent.Kill();
  EXPECT_EQ(m.control.FreeMemory(0), 8_GiB);
  Start(m.d);
  EXPECT_EQ(ProcessMemory(m.d, pid), std::nullopt);
  parent.Signal();
  parent.Wait();  // The child was alive all along.
}

TEST(Processes, AnyUserSharesTheMachineWhateverTheUmask) {
  if (getuid() != 0) GTEST_SKIP() << "it needs root, to become other users";
  const mode_t saved = umask(077);
  TestMachine m("1x8Gi");
  std::filesystem::permissions(m.dir.path(), std::filesystem::perms{0755});
  Peer creator(m.d, [](Driver& d, Channel& test) {
    ASSERT_EQ(setuid(1234), 0);
    Start(d);
    test.SendFd(Carve(d, kChunk).get());
    test.Wait();
  });
  Peer importer(m.d, [](Driver& d, Channel& test) {
    ASSERT_EQ(setuid(5678), 0);
    StartContext(d);
    const Mapping mapping(d, {Import(d, test.ReceiveFd().get())}, kChunk);
    WriteWord(d, mapping.base(), 6);
    test.Send(ReadWord(d, mapping.base()));
    test.Wait();
  });
  umask(saved);
  importer.SendFd(creator.ReceiveFd().get());
  EXPECT_EQ(importer.Receive<uint32_t>(), 6);
  creator.Kill();
  importer.Kill();
  EXPECT_EQ(m.control.FreeMemory(0), 8_GiB);
}

TEST(Processes, NvmlGivesPidsOfTheCallersNamespace) {
  TestMachine m("1x8Gi");
  StartContext(m.d);
  Peer pod(m.d, [](Driver& d, Channel& test) {
    const bool isolated = unshare(CLONE_NEWPID) == 0;
    test.Send(isolated);
    if (!isolated) return;
    const pid_t child = fork();
    if (child == 0) {
      StartContext(d);
      unsigned count = 0;
      d.nvmlDeviceGetComputeRunningProcesses(NvmlDevice(d), &count, nullptr);
      test.Wait();
      test.Send(count == 1 && ProcessMemory(d, 1) == 518_MiB);
      test.Wait();
      _exit(0);
    }
    test.Send(child);
    waitpid(child, nullptr, 0);
    _exit(0);  // A sanitizer's exit check can't fork once the namespace has ended.
  });
  if (!pod.Receive<bool>()) GTEST_SKIP() << "it needs the right to make a pid namespace";
  const auto outer_pid = pod.Receive<pid_t>();
  pod.Signal();
  EXPECT_TRUE(pod.Receive<bool>()) << "from inside, it should be alone, as pid 1";
  EXPECT_EQ(ProcessMemory(m.d, outer_pid), 518_MiB);
  pod.Signal();
}

}  // namespace
}  // namespace gpuslice::conformance
