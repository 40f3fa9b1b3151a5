#include "tests/shim/fixture.h"

#include <chrono>
#include <thread>

#include "base/layout.h"
#include "sim/install.h"

namespace gpuslice::shim_test {
namespace {

std::pair<Bytes, Bytes> FreeAndTotal() {
  size_t free = 0;
  size_t total = 0;
  EXPECT_OK(Shim().cuMemGetInfo(&free, &total));
  return {free, total};
}

std::vector<CUdeviceptr> MarkedWords(CUdeviceptr address, Bytes size) {
  if (size < 4) return {};
  return {address, address + RoundDown((size - 4) / 2, 4), address + RoundDown(size - 4, 4)};
}

}  // namespace

bool ShimIsLoadable() {
  return dlopen(layout::kCuda, RTLD_NOW) != nullptr &&
         dlopen(layout::kRealCuda, RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

Driver& Shim() {
  static Driver driver("");
  return driver;
}

void* FindBehindShim(const char* symbol) {
  return dlsym(dlopen(layout::kRealCuda, RTLD_NOW | RTLD_NOLOAD), symbol);
}

bool Simulated() { return dlsym(Shim().cuda, sim::kGrowContext) != nullptr; }

std::filesystem::path DriverDir() {
  Dl_info library{};
  dladdr(FindBehindShim("cuInit"), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

bool UsesArena() {
  const CUdeviceptr address = Allocate(kPage);
  CUipcMemHandle handle{};
  const bool is_chunk = BEHIND_SHIM(cuIpcGetMemHandle)(&handle, address) != CUDA_SUCCESS;
  EXPECT_OK(Shim().cuMemFree(address));
  return is_chunk;
}

Bytes Total() { return FreeAndTotal().second; }
Bytes Free() { return FreeAndTotal().first; }
Bytes Used() {
  const auto [free, total] = FreeAndTotal();
  return total - free;
}

Bytes Tolerance() { return Simulated() ? kPage : 24_MiB; }

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

testing::AssertionResult UseSettlesAt(Bytes expected) {
  if (Eventually([&] { return std::abs(Used() - expected) <= Tolerance(); })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << Used() / 1_MiB << " MiB are in use, not " << expected / 1_MiB;
}

testing::AssertionResult FreeMemoryIsReal() {
  const Bytes size = RoundDown(Free(), kPage) - (Simulated() ? 0 : Tolerance());
  if (size <= 0) return testing::AssertionSuccess();
  CUdeviceptr address = 0;
  CUresult result = Shim().cuMemAlloc(&address, size);
  // A process reuses its page of small pointers with no message, so the figure can lag by that.
  if (const Bytes now = RoundDown(Free(), kPage);
      result != CUDA_SUCCESS && now < size && now >= size - 3 * kPage)
    result = now > 0 ? Shim().cuMemAlloc(&address, now) : CUDA_SUCCESS;
  if (result == CUDA_SUCCESS && address != 0) result = Shim().cuMemFree(address);
  if (result == CUDA_SUCCESS) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "error " << result << " for " << size / 1_MiB << " MiB";
}

CUdeviceptr Allocate(Bytes size) {
  CUdeviceptr address = 0;
  EXPECT_OK(Shim().cuMemAlloc(&address, size)) << "for " << size << " bytes";
  return address;
}

void Mark(CUdeviceptr address, Bytes size, uint32_t mark) {
  for (CUdeviceptr word : MarkedWords(address, size)) {
    EXPECT_OK(Shim().cuMemcpyHtoD(word, &mark, sizeof mark));
  }
  EXPECT_OK(Shim().cuStreamSynchronize(nullptr));
}

testing::AssertionResult HasMark(CUdeviceptr address, Bytes size, uint32_t mark) {
  for (CUdeviceptr word : MarkedWords(address, size)) {
    uint32_t found = ~mark;
    const CUresult result = Shim().cuMemcpyDtoH(&found, word, sizeof found);
    if (found == mark) continue;
    return testing::AssertionFailure() << "offset " << word - address << " of " << size << " has "
                                       << found << ", not " << mark << "; result " << result;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult InSlice::ChargedNoMoreThan(Bytes size) const {
  if (!Simulated() && Used() < baseline + size) return testing::AssertionSuccess();
  return Charged(size);
}

void InSlice::SetUp() {
  static CUcontext primary = StartContext(d);
  context = primary;
  ASSERT_OK(d.cuCtxSetCurrent(context));
  baseline = Used();
}

void InSlice::TearDown() {
  ASSERT_OK(d.cuCtxSetCurrent(context));
  EXPECT_TRUE(ChargedNoMoreThan(0));
  EXPECT_TRUE(FreeMemoryIsReal());
}

}  // namespace gpuslice::shim_test
