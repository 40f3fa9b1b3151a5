// The GPU benchmark's CUDA program. It knows nothing of gpuslice.
//
// It makes a context, prints {"pid": N}, and answers each line of standard input with a line of
// JSON: {"samples": [...]} or {"error": "..."}. With --driver-api it leaves out the CUDA runtime,
// which doesn't run on the simulator. With --once it times its own start and first allocation,
// with --take one allocation, and with --hog it runs one Hog.

#include <cuda.h>
#include <cuda_runtime.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <future>
#include <iostream>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "busy.h"
#include "calls.h"
#include "patterns.h"

namespace {

using namespace bench;

Samples Pairs(size_t size, double seconds) {
  Free(Malloc(size));
  return TimeEach(seconds, [&] { Free(Malloc(size)); });
}

std::vector<void*> live;
constexpr size_t kLiveSize = 4096;

// Makes the number of live allocations `count`, unless that would take more than `seconds`.
Samples Hold(size_t count, double seconds) {
  for (; live.size() > count; live.pop_back()) Free(live.back());
  for (const double end = Now() + seconds; live.size() < count;) {
    if (Now() > end) throw std::runtime_error("out of time at " + std::to_string(live.size()));
    live.push_back(Malloc(kLiveSize));
  }
  return {};
}

// Frees a live allocation, chosen at random, and makes another.
Samples Replace(double seconds) {
  static std::minstd_rand random;
  return Collect(seconds, [] {
    void*& block = live.at(random() % live.size());
    void* const old = std::exchange(block, nullptr);
    const double start = Now();
    Free(old);
    block = Malloc(kLiveSize);
    return (Now() - start) * 1e6;
  });
}

// Returns the calls per second of all threads together, from the time `start` on.
template <typename Call>
Samples Rate(int threads, double start, double seconds, Call call) {
  const double end = start + seconds;
  std::vector<std::future<double>> counts;
  for (int i = 0; i < threads; ++i) {
    counts.push_back(std::async(std::launch::async, [=] {
      MakeContextCurrent();
      while (Now() < start) call();
      double count = 0;
      for (; Now() < end; ++count) call();
      return count;
    }));
  }
  double total = 0;
  for (std::future<double>& count : counts) total += count.get();
  return {total / seconds};
}

// Takes all the GPU's free memory but `size`, until the program ends.
Samples Leave(size_t size) {
  size_t free = 0;
  size_t total = 0;
  Check(cuMemGetInfo(&free, &total));
  if (free > size) Malloc(free - size);
  return {};
}

Samples Loans(size_t size, double seconds) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  return TimeEach(seconds, [&] {
    CUmemGenericAllocationHandle handle = 0;
    Check(cuMemCreate(&handle, size, &properties, 0));
    Check(cuMemRelease(handle));
  });
}

__device__ uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

__global__ void Scramble(uint64_t* words) {
  const uint64_t i = blockIdx.x * uint64_t{blockDim.x} + threadIdx.x;
  words[i] = Mix(i + 1);
}

// `mask` is one less than the number of words, which is a power of two.
__global__ void Gather(const uint64_t* words, uint64_t mask, uint64_t* out) {
  const uint64_t i = blockIdx.x * uint64_t{blockDim.x} + threadIdx.x;
  out[i] = words[Mix(i + 1) & mask];
}

Samples Launches(double seconds) {
  constexpr int kBatch = 200;  // Too few to fill the driver's queue.
  return Collect(seconds, [] {
    const double start = Now();
    for (int i = 0; i < kBatch; ++i) Nothing<<<1, 1>>>();
    const double taken = Now() - start;
    Check(cudaGetLastError());
    Synchronize();
    return taken * 1e6 / kBatch;
  });
}

// Two buffers for the rows that measure the memory itself.
class Buffers {
 public:
  static constexpr size_t kBytes = size_t{4} << 30;
  static constexpr size_t kWords = kBytes / sizeof(uint64_t);
  static constexpr size_t kGathered = size_t{1} << 26;
  static constexpr unsigned kBlock = 256;

  Buffers()
      : from_(static_cast<uint64_t*>(Malloc(kBytes))), to_(static_cast<uint64_t*>(Malloc(kBytes))) {
    Check(cudaEventCreate(&start_));
    Check(cudaEventCreate(&end_));
    Scramble<<<kWords / kBlock, kBlock>>>(from_);
    Check(cudaGetLastError());
  }

  // In GB/s, read and written. Unless it is `queued` behind another, the GPU waits for the call.
  Samples Copies(double seconds, bool queued) {
    auto copy = [&] { Check(cudaMemcpyAsync(to_, from_, kBytes, cudaMemcpyDeviceToDevice)); };
    return Collect(seconds, [&] {
      if (queued) copy();
      return 2e-6 * kBytes / Milliseconds(copy);
    });
  }

  Samples Gathers(double seconds) {
    return Collect(seconds, [&] {
      return Milliseconds([&] { Gather<<<kGathered / kBlock, kBlock>>>(from_, kWords - 1, to_); });
    });
  }

 private:
  template <typename Enqueue>
  double Milliseconds(Enqueue enqueue) {
    Check(cudaEventRecord(start_));
    enqueue();
    Check(cudaGetLastError());
    Check(cudaEventRecord(end_));
    Check(cudaEventSynchronize(end_));
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start_, end_));
    return milliseconds;
  }

  uint64_t* const from_;
  uint64_t* const to_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

Buffers& TheBuffers() {
  static Buffers buffers;
  return buffers;
}

// Returns the milliseconds from `spawned` to a context, and those of the first 1 GiB allocation.
Samples Once(double spawned) {
  MakeContextCurrent();
  const double ready = Now();
  Malloc(size_t{1} << 30);
  return {(ready - spawned) * 1e3, (Now() - ready) * 1e3};
}

// Runs this program in the same slice or under the same limiter. The child answers.
void Spawn(const char* self, std::vector<std::string> arguments) {
  if (driver_api) arguments.emplace_back("--driver-api");
  std::vector<const char*> words = {self};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, self, nullptr, nullptr, const_cast<char**>(words.data()), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("the child failed");
  }
}

Samples Run(const std::string& verb, const std::vector<double>& numbers, const char* self) {
  auto real = [&](size_t i) { return numbers.at(i); };
  auto whole = [&](size_t i) { return static_cast<size_t>(numbers.at(i)); };
  if (verb == "pairs") return Pairs(whole(0), real(1));
  if (verb == "hold") return Hold(whole(0), real(1));
  if (verb == "replace") return Replace(real(0));
  if (verb == "pair-rate")
    return Rate(whole(0), real(2), real(3), [size = whole(1)] { Free(Malloc(size)); });
  if (verb == "sync-rate") return Rate(whole(0), real(1), real(2), Synchronize);
  if (verb == "leave") return Leave(whole(0));
  if (verb == "loans") return Loans(whole(0), real(1));
  if (verb == "seed") return Seed(whole(0));
  if (verb == "pages") return MapPages(whole(0), whole(1));
  if (verb == "async") return AllocateInStream(whole(0), real(1));
  if (verb == "pool") return PairsFromPool(real(0));
  if (verb == "mem-info") return QueryMemory(real(0));
  if (verb == "managed") return ManagedPairs(whole(0), real(1));
  if (verb == "random-blocks") return ReplaceRandomBlocks(whole(0), whole(1));
  if (verb == "grow") return GrowBuffer(whole(0));
  if (verb == "first") return FirstAllocations(whole(0), whole(1));
  if (verb == "launches") return Launches(real(0));
  if (verb == "copies") return TheBuffers().Copies(real(0), false);
  if (verb == "queued-copies") return TheBuffers().Copies(real(0), true);
  if (verb == "gathers") return TheBuffers().Gathers(real(0));
  if (verb == "take") return TakeAndFree(static_cast<Allocator>(whole(0)), whole(1), whole(2));
  if (verb == "hog") return Hog(real(0), real(1), real(2), whole(3), whole(4) != 0);
  if (verb == "rounds") return Rounds(real(0), real(1), whole(2), whole(3), whole(4));
  if (verb == "serve") return Serve(real(0), real(1));
  if (verb == "spawn-hogs") {
    const std::vector<std::string> hog = {"--hog", std::to_string(real(0)), std::to_string(real(1)),
                                          std::to_string(real(2))};
    std::vector<std::future<void>> children(whole(3));
    for (auto& child : children) child = std::async(std::launch::async, Spawn, self, hog);
    for (auto& child : children) child.get();
  } else if (verb == "spawn") {
    Spawn(self, {"--once", std::to_string(Now())});
  } else if (verb == "spawn-taker") {
    Spawn(self, {"--take", std::to_string(whole(0)), std::to_string(whole(1))});
  } else {
    throw std::runtime_error("unknown command " + verb);
  }
  return {};
}

template <typename Measure>
void Answer(Measure measure) {
  try {
    std::string list;
    for (double sample : measure()) list += (list.empty() ? "" : ",") + std::to_string(sample);
    std::cout << "{\"samples\": [" << list << "]}" << std::endl;
  } catch (const std::exception& error) {
    std::cout << "{\"error\": \"" << error.what() << "\"}" << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  driver_api = std::string(argv[argc - 1]) == "--driver-api";
  if (argc > 2 && std::string(argv[1]) == "--once") {
    Answer([&] { return Once(std::stod(argv[2])); });
    return 0;
  }
  try {
    MakeContextCurrent();
  } catch (const std::exception& error) {
    std::cerr << "cannot make a context: " << error.what() << "\n";
    return 1;
  }
  if (argc > 3 && std::string(argv[1]) == "--take") {
    const size_t size = std::stoul(argv[3]);
    Answer([&] { return TakeAndFree(static_cast<Allocator>(std::stoi(argv[2])), size, size); });
    return 0;
  }
  if (argc > 4 && std::string(argv[1]) == "--hog") {
    Answer(
        [&] { return Hog(std::stod(argv[2]), std::stod(argv[3]), std::stod(argv[4]), 4, false); });
    return 0;
  }
  std::cout << "{\"pid\": " << getpid() << "}" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    words >> verb;
    std::vector<double> numbers;
    for (double number = 0; words >> number;) numbers.push_back(number);
    Answer([&] { return Run(verb, numbers, argv[0]); });
  }
}
