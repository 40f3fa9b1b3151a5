#pragma once

// The ways in which real programs allocate. Each returns the mean microseconds of a call or cycle.
// Sizes and orders come from a generator that every variant seeds alike.

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "calls.h"

namespace bench {

inline constexpr size_t kPage = size_t{2} << 20;
inline std::mt19937_64 generator;

inline Samples Seed(size_t seed) {
  generator.seed(seed);
  return {};
}

// Within a quarter of `size`.
inline size_t Near(size_t size) { return size - size / 4 + generator() % (size / 2); }

template <typename Run>
Samples MeanOf(size_t calls, Run run) {
  const double start = Now();
  run();
  return {(Now() - start) * 1e6 / calls};
}

template <typename Call>
Samples MeanWithin(double seconds, Call call) {
  constexpr int kCallsPerClockReading = 4;
  const double start = Now();
  double calls = 0;
  do {
    for (int i = 0; i < kCallsPerClockReading; ++i, ++calls) call();
  } while (Now() < start + seconds);
  return {(Now() - start) * 1e6 / calls};
}

// As PyTorch's expandable segments and paged KV caches do.
inline Samples MapPages(size_t size, size_t count) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  Check(cuMemAddressReserve(&base, size * count, 0, 0, 0));
  std::vector<CUmemGenericAllocationHandle> handles(count);
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  const Samples mean = MeanOf(count, [&] {
    for (size_t i = 0; i < count; ++i) {
      Check(cuMemCreate(&handles[i], size, &properties, 0));
      Check(cuMemMap(base + i * size, size, 0, handles[i], 0));
      Check(cuMemSetAccess(base + i * size, size, &access, 1));
    }
    for (const size_t i : order) {
      Check(cuMemUnmap(base + i * size, size));
      Check(cuMemRelease(handles[i]));
    }
  });
  Check(cuMemAddressFree(base, size * count));
  return mean;
}

// The default pool gives its memory back at each synchronisation.
inline Samples AllocateInStream(size_t size, double seconds) {
  return MeanWithin(seconds, [&] {
    CUdeviceptr block = 0;
    Check(cuMemAllocAsync(&block, Near(size), nullptr));
    if (!driver_api) Nothing<<<1, 1>>>();
    Check(cuMemFreeAsync(block, nullptr));
    Check(cuStreamSynchronize(nullptr));
  });
}

inline Samples PairsFromPool(double seconds) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemoryPool pool = nullptr;
  Check(cuMemPoolCreate(&pool, &properties));
  cuuint64_t everything = ~cuuint64_t{0};
  Check(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
  auto pair = [&] {
    CUdeviceptr block = 0;
    Check(cuMemAllocFromPoolAsync(&block, Near(kPage / 2), pool, nullptr));
    Check(cuMemFreeAsync(block, nullptr));
  };
  pair();
  const Samples mean = MeanWithin(seconds, pair);
  Synchronize();
  Check(cuMemPoolDestroy(pool));
  return mean;
}

inline Samples QueryMemory(double seconds) {
  size_t free = 0;
  size_t total = 0;
  return MeanWithin(seconds, [&] { Check(cuMemGetInfo(&free, &total)); });
}

inline Samples ManagedPairs(size_t size, double seconds) {
  return MeanWithin(seconds, [&] {
    CUdeviceptr block = 0;
    Check(cuMemAllocManaged(&block, Near(size), CU_MEM_ATTACH_GLOBAL));
    Check(cuMemFree(block));
  });
}

// Keeps `count` blocks of up to `largest` bytes from call to call, and replaces each several times.
inline Samples ReplaceRandomBlocks(size_t count, size_t largest) {
  static std::vector<void*> blocks;
  auto allocate = [&] { return Malloc(1 + generator() % largest); };
  while (blocks.size() < count) blocks.push_back(allocate());
  const size_t calls = std::max<size_t>(2 * count, 100);
  return MeanOf(calls, [&] {
    for (size_t i = 0; i < calls; ++i) {
      void*& block = blocks[generator() % count];
      Free(block);
      block = allocate();
    }
  });
}

// Allocates a buffer one page larger than the last, and then frees the last.
inline Samples GrowBuffer(size_t largest) {
  void* buffer = Malloc(kPage);
  const Samples mean = MeanOf(largest / kPage - 1, [&] {
    for (size_t size = 2 * kPage; size <= largest; size += kPage)
      Free(std::exchange(buffer, Malloc(size)));
  });
  Free(buffer);
  return mean;
}

// As loading a model's weights does. The blocks stay until the program ends.
inline Samples FirstAllocations(size_t count, size_t size) {
  return MeanOf(count, [&] {
    for (size_t i = 0; i < count; ++i) Malloc(Near(size));
  });
}

enum class Allocator { kMalloc, kHandles, kPool };

// Takes `total` in blocks of `size`, frees it all, and returns the milliseconds of the taking.
inline Samples TakeAndFree(Allocator allocator, size_t size, size_t total) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  std::vector<unsigned long long> blocks(total / size);
  const double start = Now();
  for (unsigned long long& block : blocks) {
    if (allocator == Allocator::kMalloc) Check(cuMemAlloc(&block, size));
    if (allocator == Allocator::kHandles) Check(cuMemCreate(&block, size, &properties, 0));
    if (allocator == Allocator::kPool) Check(cuMemAllocAsync(&block, size, nullptr));
  }
  const double taken = Now() - start;
  for (const unsigned long long block : blocks) {
    if (allocator == Allocator::kMalloc) Check(cuMemFree(block));
    if (allocator == Allocator::kHandles) Check(cuMemRelease(block));
    if (allocator == Allocator::kPool) Check(cuMemFreeAsync(block, nullptr));
  }
  Synchronize();
  return {taken * 1e3};
}

}  // namespace bench
