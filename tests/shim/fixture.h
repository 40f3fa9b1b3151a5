#pragma once

#include <dlfcn.h>

#include <filesystem>

#include "tests/conformance/helpers.h"
#include "tests/conformance/peer.h"

namespace gpuslice::shim_test {

using namespace conformance;
using conformance::Driver;

// Whether libcuda.so.1 is the shim.
bool ShimIsLoadable();

// The shim and its NVML twin, loaded as any program would load them.
Driver& Shim();
// The driver's own function, behind the shim's back.
void* FindBehindShim(const char* symbol);
#define BEHIND_SHIM(name) reinterpret_cast<decltype(&::name)>(FindBehindShim(#name))

bool Simulated();
// The simulated driver's directory, for sim::Control.
std::filesystem::path DriverDir();
// Whether cuMemAlloc is served from chunks. Needs a context.
bool UsesArena();

// The slice on the GPU of this thread's context, as cuMemGetInfo shows it.
Bytes Total();
Bytes Free();
Bytes Used();

// How far a figure may be off. The real driver takes some memory of its own as it goes.
Bytes Tolerance();
// Polls until `condition` holds. Returns false after a deadline.
bool Eventually(const std::function<bool()>& condition);
// Whether Used() comes within Tolerance() of `expected`.
testing::AssertionResult UseSettlesAt(Bytes expected);
// Whether all that is reported as free can be allocated.
testing::AssertionResult FreeMemoryIsReal();

// Adds a test failure, and returns 0, if cuMemAlloc refuses.
CUdeviceptr Allocate(Bytes size);

// Writes `mark` to a few words across a range, or checks that they still have it.
void Mark(CUdeviceptr address, Bytes size, uint32_t mark);
testing::AssertionResult HasMark(CUdeviceptr address, Bytes size, uint32_t mark);

// Gives a test the first GPU's primary context, and checks that it returns all that it took.
class InSlice : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  testing::AssertionResult Charged(Bytes size) const { return UseSettlesAt(baseline + size); }
  // The same after a refusal, which can leave a real context smaller than it was.
  testing::AssertionResult ChargedNoMoreThan(Bytes size) const;

  Driver& d = Shim();
  CUcontext context = nullptr;
  Bytes baseline = 0;
};

#define SKIP_UNLESS(condition, reason) \
  if (!(condition)) GTEST_SKIP() << (reason)

}  // namespace gpuslice::shim_test
